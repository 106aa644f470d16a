"""How a run differs from its pool's baseline."""

from dataclasses import dataclass

from apps.isolation.fingerprint import changed_parts
from apps.isolation.models import PoolRun
from apps.isolation.reading.times import distributions
from apps.isolation.results import summarise


@dataclass(frozen=True)
class Change:
    name: str
    before: str
    now: str


@dataclass(frozen=True)
class Shift:
    """Median times in ms."""

    model: str
    words: int
    arm: str
    before: float
    now: float

    @property
    def percent(self) -> float:
        return 100 * (self.now / self.before - 1)


@dataclass(frozen=True)
class Comparison:
    baseline: PoolRun
    fingerprint: list[Change]
    verdicts: list[Change]
    times: list[Shift]


def compare(run: PoolRun) -> Comparison | None:
    """None for the baseline itself, and while no run has passed."""
    baseline = PoolRun.objects.filter(pool=run.pool_id).baseline()
    if baseline is None or baseline == run:
        return None
    parts = changed_parts(baseline.fingerprint, run.fingerprint)
    verdicts = {summary.lead.title: summary.lead.verdict for summary in summarise(baseline.results)}
    medians = {(each.model, each.words, each.arm): each.median for each in distributions(baseline.measured)}
    return Comparison(
        baseline,
        fingerprint=[Change(part, baseline.fingerprint.get(part, ""), run.fingerprint[part]) for part in parts],
        verdicts=[
            Change(lead.title, verdicts.get(lead.title, "not run"), lead.verdict)
            for lead in (summary.lead for summary in summarise(run.results))
            # Depths run different checks, so one that is new and passes is no news.
            if lead.verdict != verdicts.get(lead.title, baseline.verdict)
        ],
        times=[
            Shift(each.model, each.words, each.arm, before, each.median)
            for each in distributions(run.measured)
            if (before := medians.get((each.model, each.words, each.arm)))
        ],
    )
