"""Sets each pool's hours, as its engines counted them, against the logs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import F, FloatField, Func, Max, Q, Sum, Value
from django.utils import timezone

from apps.catalog.models import Pool
from apps.monitoring.engines.accounting import Account
from apps.monitoring.models import PoolHour, Sample
from apps.usage import clock
from apps.usage.models import HourlyUsage, Record
from apps.usage.totals import ANSWERED
from tenancy_gateway.record import Outcome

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
    account: Account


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
        account = Account(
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
