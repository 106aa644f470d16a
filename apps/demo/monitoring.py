"""What the engines would have reported of the sample traffic, and two incidents for the pages to show."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from random import Random
from uuid import UUID

from django.db import transaction
from django.db.models import Count, Sum

from apps.approvals.models import AccessRequest
from apps.catalog.models import Pool
from apps.demo.organisation import SHARED_POOL
from apps.monitoring import alerts, engines
from apps.monitoring.models import PoolHour
from apps.tenants.models import Tenant
from apps.usage import clock
from apps.usage.models import Record
from apps.usage.services import ingest
from tenancy_gateway import routes
from tenancy_gateway.record import Outcome, UsageRecord

GATEWAY = "demo"
DAYS = 7
READINGS = 60
KV_TOKENS = 60_000


def add_monitoring() -> None:
    """Only the first start adds history. The same records come each time, so one cut short counts nothing twice."""
    end = AccessRequest.objects.earliest("pk").created_at
    if not PoolHour.objects.filter(hour__lt=clock.floor_hour(end)).exists():
        # Last month may have been billed already.
        month_start, _ = clock.month_span(clock.day_of(end))
        ingest(each for each in (*_crowding(end), *_probe(end)) if each.time >= month_start)
        alerts.learn_habits(afresh=True)
        _add_readings(end)
    # The schedules' first turn came before there were any pools.
    engines.scrape()
    alerts.watch_for_probing()
    alerts.watch_budgets()


def _crowding(end: datetime) -> Iterator[UsageRecord]:
    """For an hour one team runs a batch, and another waits behind it."""
    start, random = clock.floor_hour(end) - 10 * clock.HOUR, Random("crowding")
    for tenant, count, tokens in ("data-platform", 120, 6000), ("docs-search", 30, 1000):
        calls = [(round(tokens * random.uniform(0.8, 1.2)), 200, random.uniform(600, 900)) for _ in range(count)]
        yield from _calls(tenant, start, clock.HOUR / count, calls)


def _probe(end: datetime) -> Iterator[UsageRecord]:
    calls = [(tokens, 1, 45 + 0.11 * tokens) for tokens in range(512, 1472, 16)]
    yield from _calls("marketing-copy", end - timedelta(minutes=2), timedelta(seconds=2), calls)


def _calls(slug: str, start: datetime, gap: timedelta, calls: list[tuple[int, int, float]]) -> Iterator[UsageRecord]:
    """Each call is its input tokens, output tokens and TTFT."""
    tenant, random = Tenant.objects.get(slug=slug), Random(slug)
    key, grant = tenant.keys.earliest("created_at"), tenant.grants.earliest("pk")
    for number, (prompt, output, ttft) in enumerate(calls):
        yield UsageRecord(
            id=UUID(int=random.getrandbits(128), version=4),
            time=start + number * gap,
            gateway=GATEWAY,
            route=routes.CHAT,
            status=200,
            outcome=Outcome.OK,
            duration_ms=round(ttft + 18 * output, 3),
            tenant=slug,
            key=key.pk,
            model=grant.model.name,
            pool=SHARED_POOL,
            stream=True,
            input_tokens=prompt,
            cached_tokens=0,
            output_tokens=output,
            ttft_ms=round(ttft, 3),
            salt_version=1,
        )


@transaction.atomic
def _add_readings(end: datetime) -> None:
    pools = list(Pool.objects.all())
    hour = clock.midnight(clock.day_of(end) - DAYS * clock.DAY)
    while hour < end:
        following = clock.next_hour(hour)
        records = Record.objects.filter(gateway=GATEWAY, time__gte=hour, time__lt=following, outcome=Outcome.OK)
        sums = records.values_list("pool").annotate(
            Count("time"), Sum("input_tokens"), Sum("cached_tokens"), Sum("output_tokens"), Sum("duration_ms")
        )
        by_pool = {pool: rest for pool, *rest in sums}
        for pool in pools:
            _add_hour(pool, hour, *by_pool.get(pool.slug, (0, 0, 0, 0, 0)))
        hour = following


def _add_hour(pool: Pool, hour: datetime, calls: int, prompt: int, cached: int, output: int, busy_ms: float) -> None:
    # The hour in which the demo began may have real readings too.
    row, _ = PoolHour.objects.select_for_update().get_or_create(pool=pool, hour=hour, defaults={"since": hour})
    running = busy_ms / 3_600_000
    call_size = (prompt + output) / max(calls, 1) / KV_TOKENS
    row.readings += READINGS
    row.running_sum += READINGS * running
    row.kv_readings += READINGS
    row.kv_sum += READINGS * running * call_size
    row.kv_peak = min(call_size * (1 + 3 * running), 1)
    row.prompt_tokens += prompt
    row.output_tokens += output
    row.cache_queries += prompt
    row.cache_hits += cached
    row.save()
