"""Reads every endpoint's /metrics. These writes are facts, so they take no actor, audit row or global lock."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import msgspec
from django.db import transaction
from django.utils import timezone
from django.views.decorators.debug import sensitive_variables

from apps.catalog import engine_keys
from apps.catalog.models import Endpoint, Pool
from apps.common.errors import Unavailable
from apps.monitoring.engines.metrics import Counters, NotMetrics, Reading, parse, work_between
from apps.monitoring.models import EngineState, PoolHour, Sample
from apps.monitoring.models.engines import LONGEST_GAP
from apps.usage import clock
from tenancy_probe.transport import TransportError, fetch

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
