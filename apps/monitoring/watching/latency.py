from collections import defaultdict
from datetime import datetime

from django.utils import timezone

from apps.monitoring import episodes
from apps.monitoring.detectors import latency
from apps.monitoring.detectors.latency import Cell
from apps.monitoring.episodes import Sighting
from apps.monitoring.models import AlertKind
from apps.salts.selectors import salts_in_use
from apps.tenants.models import Tenant
from apps.usage import clock
from apps.usage.histogram import Histogram
from apps.usage.models import HourlyUsage
from apps.usage.totals import ANSWERED

HOURS_BACK = 8
DAYS_BACK = 7


def watch() -> None:
    now = timezone.now()
    hour = clock.floor_hour(now)
    cells, salts = _cells(hour), salts_in_use()
    missed, slowed = [], []
    for tenant in Tenant.objects.current().filter(slug__in=cells):
        own, objective = cells[tenant.slug], tenant.ttft_objective_ms
        rotated_at = salts[tenant.slug].written_at if tenant.slug in salts else None
        if objective and (finding := latency.missed_objective(own, hour, objective, rotated_at)):
            missed.append(Sighting(tenant.slug, finding, tenant))
        if finding := latency.slowdown(own, hour):
            slowed.append(Sighting(tenant.slug, finding, tenant))
    episodes.update(AlertKind.OBJECTIVE, missed, now)
    episodes.update(AlertKind.SLOWDOWN, slowed, now)


def _cells(hour: datetime) -> dict[str, list[Cell]]:
    """The last hours, and this time of day in the week before, of the tenants that are calling now."""
    hours = [hour - back * clock.HOUR for back in range(HOURS_BACK)]
    hours += [hour - days * clock.DAY - back * clock.HOUR for days in range(1, DAYS_BACK + 1) for back in (0, 1)]
    calling = HourlyUsage.objects.filter(hour__in=hours[:2]).values("tenant")
    rows = HourlyUsage.objects.filter(hour__in=hours, tenant__in=calling, outcome__in=ANSWERED)
    kind = ("model", "pool", "prompt_band", "cache")
    cells = defaultdict(list)
    for tenant, start, calls, tokens, cached, ttft, *same in rows.values_list(
        "tenant", "hour", "requests", "input_tokens", "cached_tokens", "ttft", *kind
    ):
        if ttft:
            cells[tenant].append(Cell(start, tuple(same), calls, tokens - cached, Histogram(ttft)))
    return cells
