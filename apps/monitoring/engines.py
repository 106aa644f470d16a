"""Scrapes the engines, and sets what they counted against the logs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec
from django.db import transaction
from django.db.models import F, FloatField, Func, Max, Q, Sum, Value
from django.utils import timezone
from django.views.decorators.debug import sensitive_variables

from apps.catalog import engine_keys
from apps.catalog.models import Endpoint, Pool
from apps.common.errors import Unavailable
from apps.monitoring.engine_metrics import Counters, HourAccount, NotMetrics, Reading, parse, work_between
from apps.monitoring.models import LONGEST_GAP, EngineState, PoolHour, Sample
from apps.usage import clock
from apps.usage.models import HourlyUsage, Record
from apps.usage.totals import ANSWERED
from tenancy_gateway.record import Outcome
from tenancy_probe.transport import TransportError, fetch

# Reads every endpoint's /metrics. These writes are facts, so they take no actor, audit row or global lock.


PATIENCE_SECONDS = 5
AT_ONCE = 16
# Long enough for a feed that fell silent on Friday to show as such on Monday.
KEEP_SAMPLES = timedelta(days=4)
KEEP_HOURS = timedelta(days=90)


@sensitive_variables()
def scrape() -> None:
    targets = [
        (endpoint, key)
        for pool in Pool.objects.prefetch_related("endpoints")
        for key in [_key(pool)]
        for endpoint in pool.endpoints.all()
    ]
    # Side by side, so that an engine that hangs leaves no gap in the others' readings.
    with ThreadPoolExecutor(AT_ONCE) as threads:
        results = list(threads.map(lambda target: _read(target[0].url, target[1]), targets))
    for (endpoint, _), (at, result) in zip(targets, results, strict=True):
        store(endpoint, at, result)


def _key(pool: Pool) -> str | None:
    try:
        return engine_keys.read(pool)
    except Unavailable:
        # vLLM itself asks for no key at /metrics. Only a proxy in front of it might.
        return None


@sensitive_variables()
def _read(url: str, api_key: str | None) -> tuple[datetime, Reading | str]:
    result: Reading | str
    try:
        reply = fetch(f"{url}/metrics", api_key=api_key, seconds=PATIENCE_SECONDS)
        if reply.status != 200:
            raise NotMetrics(f"it answered HTTP {reply.status}. Let the workers reach /metrics.")
        result = parse(reply.body.decode(errors="replace"))
    except (TransportError, NotMetrics) as error:
        result = f"Its metrics cannot be read: {error}"
    return timezone.now(), result


@transaction.atomic
def store(endpoint: Endpoint, at: datetime, result: Reading | str) -> None:
    """Takes a reading, or why there is none. Work is counted once, however many schedulers read it."""
    # The lock also keeps the endpoint from being deleted meanwhile.
    if not Endpoint.objects.select_for_update(no_key=True).filter(pk=endpoint.pk).exists():
        return
    state, _ = EngineState.objects.get_or_create(endpoint=endpoint)
    if state.read_at and at <= state.read_at:
        return
    if isinstance(result, str):
        state.error = result
    else:
        if state.reading and state.read_at and at - state.read_at <= LONGEST_GAP:
            _count(endpoint, state.read_at, at, result, work_between(state.reading, result))
        state.figures, state.read_at, state.error = msgspec.to_builtins(result), at, ""
    state.save()


def _count(endpoint: Endpoint, since: datetime, at: datetime, reading: Reading, work: Counters | None) -> None:
    # All of it goes to the hour in which the interval ends, so an engine never counts a call before the logs do.
    row, _ = PoolHour.objects.select_for_update().get_or_create(
        pool_id=endpoint.pool_id, hour=clock.floor_hour(at), defaults={"since": since}
    )
    row.since = min(row.since, since)
    row.readings += 1
    row.running_sum += reading.running
    row.waiting_sum += reading.waiting
    row.waiting_peak = max(row.waiting_peak, reading.waiting)
    if reading.kv_use is not None:
        row.kv_readings += 1
        row.kv_sum += reading.kv_use
        row.kv_peak = max(row.kv_peak or 0, reading.kv_use)
    if work is None:
        row.restarts += 1
        work = Counters()
    for name, rise in msgspec.structs.asdict(work).items():
        setattr(row, name, getattr(row, name) + rise)
    row.save()
    open_calls = reading.running + reading.waiting
    Sample.objects.create(endpoint=endpoint, at=at, prompt_tokens=work.prompt_tokens, open_calls=open_calls)


def forget_old() -> None:
    now = timezone.now()
    Sample.objects.filter(at__lt=now - KEEP_SAMPLES).delete()
    PoolHour.objects.filter(hour__lt=now - KEEP_HOURS).delete()


# Sets each pool's hours, as its engines counted them, against the logs.


# A record may take this long to arrive. A feed that is slower shows as behind or silent well before.
IN_TRANSIT = timedelta(minutes=10)
# A call is logged when it ends, and none is expected to last longer.
LONGEST_CALL = timedelta(hours=2)
# Raw records are read again for this long, in case some came late.
REVISED_FOR = timedelta(hours=6)
# For an engine that does not state its context length.
LONGEST_PROMPT = 131_072


@dataclass(frozen=True)
class ComparedHour:
    engines: PoolHour
    account: HourAccount


def compare(pools: Sequence[Pool], start: datetime, now: datetime) -> dict[str, list[ComparedHour]]:
    """By pool slug, oldest first. The pools come with their endpoints prefetched."""
    by_id = {pool.pk: pool for pool in pools}
    logged = _logged([pool.slug for pool in pools], start)
    fresh, open_calls = _unsettled(now)
    found = defaultdict(list)
    for row in PoolHour.objects.filter(pool__in=pools, hour__gte=start).order_by("hour"):
        pool = by_id[row.pool_id]
        endpoints = pool.endpoints.all()
        lengths = [model.max_model_len for each in endpoints for model in each.engine.models if model.max_model_len]
        tokens, calls, inexact = logged.get((pool.slug, row.hour), (0, 0, 0))
        account = HourAccount(
            engine=row.prompt_tokens,
            logged=tokens,
            probes=row.probe_tokens,
            carried=row.carried_tokens,
            fresh=fresh[pool.pk, row.hour],
            exact_calls=max(calls - inexact, 0),
            inexact_calls=inexact,
            open_calls=open_calls[pool.pk] if now < row.hour + clock.HOUR + LONGEST_CALL else 0,
            extra_choices=row.extra_choices,
            endpoints=len(endpoints),
            longest_prompt=max(lengths, default=LONGEST_PROMPT),
        )
        found[pool.slug].append(ComparedHour(row, account))
    return dict(found)


def _logged(pools: list[str], start: datetime) -> dict[tuple[str, datetime], tuple[int, int, int]]:
    rows = HourlyUsage.objects.filter(pool__in=pools, hour__gte=start, outcome__in=[*ANSWERED, Outcome.ENGINE_ERROR])
    sums = rows.values_list("pool", "hour").annotate(
        tokens=Sum("input_tokens"),
        calls=Sum(F("requests") + F("failed")),
        # The engine may have read the prompt of a call that it then failed.
        inexact=Sum(F("unknown") + F("estimated") + F("failed")),
    )
    return {(pool, hour): (tokens, calls, inexact) for pool, hour, tokens, calls, inexact in sums}


def _unsettled(now: datetime) -> tuple[Counter[tuple[int, datetime]], Counter[int]]:
    """Tokens that were counted only just now, by pool and hour, and calls that were open then, by pool."""
    recent = Sample.objects.filter(at__gt=now - IN_TRANSIT)
    fresh: Counter[tuple[int, datetime]] = Counter()
    for pool, at, tokens in recent.values_list("endpoint__pool", "at", "prompt_tokens"):
        fresh[pool, clock.floor_hour(at)] += tokens
    open_calls: Counter[int] = Counter()
    for pool, _, most in recent.values_list("endpoint__pool", "endpoint").annotate(Max("open_calls")):
        open_calls[pool] += most
    return fresh, open_calls


def note_what_roll_ups_lack() -> None:
    """Raw records are too many to read for a page, so what they add is kept with each hour."""
    by_hour = defaultdict(list)
    for row in PoolHour.objects.filter(hour__gte=timezone.now() - REVISED_FOR).select_related("pool"):
        by_hour[row.hour].append(row)
    for hour, rows in by_hour.items():
        found = _beside_roll_ups(hour, since=min(row.since for row in rows))
        for row in rows:
            row.probe_tokens, row.carried_tokens = found.get(row.pool.slug, (0, 0))
        PoolHour.objects.bulk_update(rows, ["probe_tokens", "carried_tokens"])


def _beside_roll_ups(hour: datetime, since: datetime) -> dict[str, tuple[int, int]]:
    lead = Func(Value(since) - F("time"), template="extract(epoch FROM %(expressions)s)", output_field=FloatField())
    probe = Q(time__gte=hour, probe=True)
    carried = Q(time__lt=hour, duration_ms__gte=lead * 1000)
    records = Record.objects.filter(probe | carried, time__gte=hour - LONGEST_CALL, time__lt=clock.next_hour(hour))
    sums = records.values_list("pool").annotate(
        probes=Sum("input_tokens", filter=probe, default=0),
        carried=Sum("input_tokens", filter=carried, default=0),
    )
    return {pool: (probes, carried) for pool, probes, carried in sums}
