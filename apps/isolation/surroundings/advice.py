"""What a load test's samples show for each tenant, and what to do about it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import msgspec

from tenancy_probe.load import Fate, Load, Plan, Run

# With fewer, the 95th percentile is only the slowest request.
ENOUGH_SAMPLES = 20
LATE_SHARE = 0.05


class Measured(msgspec.Struct, frozen=True):
    """A finished run: of everyone, or of the one tenant named."""

    run: Run
    alone: str = ""


class Objective(StrEnum):
    MET = "met"
    MISSED = "missed"
    UNCLEAR = "unclear"
    NOT_SET = "not set"


@dataclass(frozen=True)
class Figures:
    samples: int
    p50: float | None
    p95: float | None
    p99: float | None
    late: int
    unanswered: int
    failed: int
    throttled: int
    error: str
    requests_per_minute: float
    output_tokens_per_second: float
    objective: Objective

    @property
    def mishaps(self) -> str:
        counts = {"still waiting": self.unanswered, "failed": self.failed, "over its own limit": self.throttled}
        return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


@dataclass(frozen=True)
class Row:
    load: Load
    together: Figures
    alone: Figures | None
    objective: Objective
    advice: str
    dedicated_pool: bool


@dataclass(frozen=True)
class Report:
    rows: list[Row]
    # How the caps made the load lighter than the tenants' own, if they did.
    scaled_down: list[str]

    @property
    def verdict(self) -> Objective:
        found = {row.objective for row in self.rows}
        return next(each for each in (Objective.MISSED, Objective.UNCLEAR, *Objective) if each in found)


def figures(load: Load, run: Run) -> Figures:
    own = [sample for sample in run.samples if sample.tenant == load.tenant]
    fates = Counter(sample.fate for sample in own)
    timed = [(sample.ttft_ms, sample.fate) for sample in own if sample.ttft_ms is not None and not sample.error]
    times = sorted(ms for ms, _ in timed)
    late = sum(ms > load.objective_ms or fate is Fate.UNANSWERED for ms, fate in timed) if load.objective_ms else 0
    p50, p95, p99 = (times[math.ceil(len(times) * rank / 100) - 1] if times else None for rank in (50, 95, 99))
    return Figures(
        *(len(times), p50, p95, p99, late),
        unanswered=fates[Fate.UNANSWERED],
        failed=fates[Fate.FAILED],
        throttled=fates[Fate.THROTTLED],
        error=next((sample.error for sample in own if sample.error), ""),
        requests_per_minute=round(fates[Fate.ANSWERED] * 60 / run.seconds, 1),
        output_tokens_per_second=round(sum(sample.output_tokens for sample in own) / run.seconds, 1),
        objective=_objective(len(times), late, fates[Fate.FAILED]) if load.objective_ms else Objective.NOT_SET,
    )


def _objective(samples: int, late: int, failed: int) -> Objective:
    # One late request among a few could be chance.
    if late > max(samples * LATE_SHARE, 1):
        return Objective.MISSED
    clear = samples >= ENOUGH_SAMPLES and late + failed <= (samples + failed) * LATE_SHARE
    return Objective.MET if clear else Objective.UNCLEAR


def to_run_alone(plan: Plan, together: Run) -> list[Load]:
    """Those that missed their objective come first, and the furthest from it first of all."""

    def urgency(load: Load) -> tuple[bool, float, float]:
        found = figures(load, together)
        p95 = found.p95 or 0
        return found.objective is Objective.MISSED, p95 / (load.objective_ms or math.inf), p95

    return sorted(plan.loads, key=urgency, reverse=True)[: plan.runs - 1]


def report(plan: Plan, measured: Sequence[Measured]) -> Report:
    runs = {each.alone: each.run for each in measured}
    scaled_down = []
    if plan.requests < plan.wanted:
        scaled_down.append(f"The cap on requests allowed {plan.requests:,} of {plan.wanted:,} in a run.")
    if held := sum(sample.fate is Fate.HELD_BACK for run in runs.values() for sample in run.samples):
        scaled_down.append(f"The cap of {plan.caps.concurrency} at once held back {held:,} of the requests.")
    rows = []
    for load in plan.loads:
        together = figures(load, runs[""])
        alone = figures(load, runs[load.tenant]) if load.tenant in runs else None
        objective, dedicated = together.objective, False
        if objective is Objective.MISSED and plan.topped_up:
            objective = Objective.UNCLEAR
            advice = "Missed under a heavier load than the real one. Lower the least requests, or test for longer."
        elif objective is Objective.MISSED:
            advice, dedicated = _after_a_miss(together if len(plan.loads) == 1 else alone, bool(scaled_down))
        elif objective is Objective.MET and scaled_down:
            objective, advice = Objective.UNCLEAR, "Met under a lighter load than the real one. Raise the caps."
        else:
            advice = _without_a_miss(together)
        rows.append(Row(load, together, alone, objective, advice, dedicated))
    return Report(sorted(rows, key=lambda row: row.objective is not Objective.MISSED), scaled_down)


def _after_a_miss(alone: Figures | None, scaled_down: bool) -> tuple[str, bool]:
    if alone is None:
        return "It was not run alone, so the cause is not known. Test again with more tenants run alone.", False
    if alone.objective is Objective.MISSED:
        return (
            "It misses its objective with no neighbour in the test, so a dedicated pool of this size would not "
            "help. It needs more or faster GPUs, shorter prompts or a looser objective."
        ), False
    if alone.objective is Objective.UNCLEAR and (alone.late or alone.failed or not alone.samples):
        return f"Its run alone does not show whether a dedicated pool would help. {_without_a_miss(alone)}", False
    advice = "Move it to a dedicated pool: it keeps to its objective alone, and misses it beside its neighbours."
    if alone.objective is Objective.UNCLEAR:
        advice += f" That rests on only {alone.samples} requests."
    if scaled_down:
        advice += " The load was scaled down, so size that pool for its full rate."
    return advice, True


def _without_a_miss(found: Figures) -> str:
    if found.failed and found.objective is not Objective.MET:
        return f"{found.failed:,} of its requests failed. {found.error}."
    if found.objective is Objective.UNCLEAR:
        return (
            f"{found.late} of {found.samples} were late, and a p95 needs {ENOUGH_SAMPLES}. "
            "Test for longer, or raise the least requests a tenant."
        )
    return ""
