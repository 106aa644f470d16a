"""What the pages and the API say of pools' load."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from django.db.models import Sum
from django.utils import timezone

from apps.catalog.models import Endpoint, Pool, PoolQuerySet
from apps.monitoring import crowding
from apps.monitoring.crowding import Activity, Coincidence
from apps.monitoring.engines.comparison import ComparedHour, compare
from apps.monitoring.engines.metrics import Reading
from apps.monitoring.feed import Feed
from apps.monitoring.models import EngineState
from apps.monitoring.watching.logs import why_not_compared
from apps.tenants.models import Tenant
from apps.usage.fields import Merged
from apps.usage.histogram import Histogram
from apps.usage.models import HourlyUsage
from apps.usage.periods import Period, Window
from apps.usage.totals import ANSWERED

PERIODS = (Period.DAY, Period.WEEK)


@dataclass(frozen=True)
class Share:
    tenant: str
    name: str
    calls: int
    work: int
    share: float
    ttft: Histogram


@dataclass(frozen=True)
class PoolLoad:
    pool: Pool
    window: Window
    hours: list[ComparedHour]
    # Why the logs cannot be trusted to be complete at the moment, or nothing.
    not_compared: str

    @cached_property
    def engines(self) -> list[EngineState]:
        return [_state(endpoint) for endpoint in self.pool.endpoints.all()]

    @cached_property
    def _readings(self) -> list[Reading]:
        return [reading for state in self.engines if (reading := state.current)]

    @property
    def unread(self) -> int:
        return len(self.engines) - len(self._readings)

    @property
    def running(self) -> int | None:
        return sum(each.running for each in self._readings) if self._readings else None

    @property
    def waiting(self) -> int | None:
        return sum(each.waiting for each in self._readings) if self._readings else None

    @property
    def kv_use(self) -> float | None:
        return max((each.kv_use for each in self._readings if each.kv_use is not None), default=None)

    @property
    def kv_peak(self) -> float | None:
        return max((each.engines.kv_peak for each in self.hours if each.engines.kv_peak is not None), default=None)

    @property
    def preemptions(self) -> int:
        return sum(each.engines.preemptions for each in self.hours)

    @property
    def engine_tokens(self) -> int | None:
        return sum(each.account.engine for each in self.hours) if self.hours else None

    @property
    def logged_tokens(self) -> int | None:
        """In the hours that have readings, checks included."""
        return sum(each.account.recorded for each in self.hours) if self.hours else None

    @property
    def unexplained_tokens(self) -> int | None:
        return sum(each.account.unexplained for each in self.hours) if self.hours and not self.not_compared else None

    @cached_property
    def activities(self) -> crowding.Activities:
        rows = HourlyUsage.objects.filter(pool=self.pool.slug, hour__gte=self.window.start, outcome__in=ANSWERED)
        sums = rows.values_list("tenant", "hour").annotate(
            Sum("requests"), Sum("input_tokens"), Sum("cached_tokens"), Sum("output_tokens"), merged=Merged("ttft")
        )
        found: dict[str, dict[datetime, Activity]] = defaultdict(dict)
        for tenant, hour, calls, tokens, cached, output, ttft in sums:
            found[tenant][hour] = Activity(calls, tokens - cached, output, Histogram(ttft))
        return dict(found)

    @cached_property
    def names(self) -> dict[str, str]:
        known = dict(Tenant.objects.filter(slug__in=self.activities).values_list("slug", "name"))
        return {slug: known.get(slug, slug or "No tenant") for slug in self.activities}

    @cached_property
    def shares(self) -> list[Share]:
        """The busiest first."""
        work = {slug: sum(each.work for each in hours.values()) for slug, hours in self.activities.items()}
        whole, shares = sum(work.values()) or 1, []
        for slug, hours in self.activities.items():
            ttft = Histogram()
            for each in hours.values():
                ttft.merge(each.ttft)
            calls = sum(each.calls for each in hours.values())
            shares.append(Share(slug, self.names[slug], calls, work[slug], work[slug] / whole, ttft))
        return sorted(shares, key=lambda each: (-each.work, each.name))

    @cached_property
    def crowding(self) -> list[Coincidence]:
        return crowding.coincidences(self.activities)


def pools() -> PoolQuerySet:
    return Pool.objects.select_related("gateway").prefetch_related("endpoints__scrape")


def loads(chosen: Iterable[Pool], period: Period, feeds: list[Feed]) -> list[PoolLoad]:
    """`chosen` come from `pools`."""
    now, chosen = timezone.now(), list(chosen)
    window = period.window(now)
    hours, reasons = compare(chosen, window.start, now), why_not_compared(chosen, feeds)
    return [PoolLoad(pool, window, hours.get(pool.slug, []), reasons.get(pool.slug, "")) for pool in chosen]


def _state(endpoint: Endpoint) -> EngineState:
    return getattr(endpoint, "scrape", None) or EngineState(endpoint=endpoint)
