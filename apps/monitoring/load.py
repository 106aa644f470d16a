"""What the pages and the API say of pools' load."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from statistics import fmean, median

from django.db.models import Sum
from django.utils import timezone

from apps.catalog.models import Endpoint, Pool, PoolQuerySet
from apps.monitoring.alerts import why_not_compared
from apps.monitoring.engine_metrics import Reading
from apps.monitoring.engines import ComparedHour, compare
from apps.monitoring.feed import Feed
from apps.monitoring.models import EngineState
from apps.tenants.models import Tenant
from apps.usage.fields import Merged
from apps.usage.histogram import Histogram
from apps.usage.models import HourlyUsage
from apps.usage.periods import Period, Window
from apps.usage.totals import ANSWERED

# Whose share of a pool's work rose in the hours when another tenant's TTFT suffered. A coincidence, not a cause.


FEWEST_SAMPLES = 10
FEWEST_USUAL_HOURS = 3
SLOWER = 1.5
SHARE_RISE = 0.15
WORK_RISE = 1.5


@dataclass
class Activity:
    """One tenant's hour on a pool."""

    calls: int = 0
    uncached_tokens: int = 0
    output_tokens: int = 0
    ttft: Histogram = field(default_factory=Histogram)

    @property
    def work(self) -> int:
        """The tokens that the engine had to compute."""
        return self.uncached_tokens + self.output_tokens


# By tenant, then by hour.
Activities = Mapping[str, Mapping[datetime, Activity]]


@dataclass(frozen=True)
class Coincidence:
    slowed: str
    busier: str
    hours: list[datetime]
    # The slowed tenant's median TTFT, and the busier one's share of the work: usually, and in those hours.
    usual_ms: float
    slow_ms: float
    usual_share: float
    share: float


def coincidences(activities: Activities) -> list[Coincidence]:
    """At most one for each tenant, the worst slowed first."""
    pool_work: dict[datetime, int] = {}
    for hours in activities.values():
        for hour, activity in hours.items():
            pool_work[hour] = pool_work.get(hour, 0) + activity.work
    found = filter(None, (_coincidence(tenant, activities, pool_work) for tenant in activities))
    return sorted(found, key=lambda each: each.slow_ms / each.usual_ms, reverse=True)


def _coincidence(tenant: str, activities: Activities, pool_work: Mapping[datetime, int]) -> Coincidence | None:
    own = {hour: each for hour, each in activities[tenant].items() if each.calls and each.ttft.samples}
    ttft = {hour: each.ttft.p50 or 0 for hour, each in own.items()}
    if len(own) <= FEWEST_USUAL_HOURS:
        return None
    prompt = {hour: each.uncached_tokens / each.calls for hour, each in own.items()}
    usual_ms, usual_prompt = median(ttft.values()), max(median(prompt.values()), 1)
    # Longer or colder prompts of its own are no neighbour's doing.
    slow = sorted(
        hour
        for hour, each in own.items()
        if each.ttft.samples >= FEWEST_SAMPLES and ttft[hour] >= SLOWER * usual_ms * max(prompt[hour] / usual_prompt, 1)
    )
    usual = list(own.keys() - slow)
    if not slow or len(usual) < FEWEST_USUAL_HOURS:
        return None

    def work(neighbour: str, hours: Sequence[datetime]) -> float:
        return fmean(each.work if (each := activities[neighbour].get(hour)) else 0 for hour in hours)

    all_usual, all_slow = (max(fmean(pool_work[hour] for hour in hours), 1) for hours in (usual, slow))
    busy = {name: work(name, slow) for name in activities if name != tenant}
    # Only a few can have a large enough share, however many tenants there are.
    works = {name: (work(name, usual), during) for name, during in busy.items() if during >= SHARE_RISE * all_slow}
    shares = [
        (during / all_slow - before / all_usual, name, before / all_usual, during / all_slow)
        for name, (before, during) in works.items()
        # A share also rises when the others go quiet.
        if during >= WORK_RISE * before
    ]
    rise, busier, usual_share, share = max(shares, default=(0, "", 0, 0))
    if rise < SHARE_RISE:
        return None
    return Coincidence(tenant, busier, slow, usual_ms, median(ttft[hour] for hour in slow), usual_share, share)


# Load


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
    def activities(self) -> Activities:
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
        return coincidences(self.activities)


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
