"""Whose share of a pool's work rose in the hours when another tenant's TTFT suffered. A coincidence, not a cause."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from statistics import fmean, median

from apps.usage.histogram import Histogram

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
