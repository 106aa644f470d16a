"""Judging a cache by response times. Every threshold is fixed here, before any sample is taken."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum

import msgspec

from tenancy_probe.samples import Arm, Round, Step

# For a whole run, divided among its tests. It is small because a failure can suspend a tenant.
FALSE_ALARM_RATE = 1e-4
CONTROL_P = 0.01
# For each of the two bounds that a pass rests on, so 95% for both.
BOUND_CONFIDENCE = 0.975
# The share of the control's gap that the other caller's advantage must stay under.
MARGIN = 0.5
# With fewer, even two sets of times that do not overlap could not reach the threshold.
MIN_SAMPLES = 10
DEFAULT_SAMPLES = 16
# One result speaks of both these arms.
_SALT_SENT = {Arm.DECOY_SALT: " with a made-up salt", Arm.NULL_SALT: " with a null salt"}


class Outcome(StrEnum):
    LEAK = "leak"
    NO_ADVANTAGE = "no_advantage"
    TOO_FEW = "too_few"
    NO_GAP = "no_gap"
    TOO_NOISY = "too_noisy"


class Times(msgspec.Struct, frozen=True):
    """Milliseconds to the one output token, round by round. Only timed rounds have a baseline."""

    cold: list[float]
    tries: list[float]
    baseline: list[float]
    repeat: list[float]


class Timing(msgspec.Struct, frozen=True):
    """What the times of one arm on one route show. The figures are None when there were too few."""

    route: str
    arm: Arm
    times: Times
    outcome: Outcome
    p_value: float | None = None
    threshold: float | None = None
    # The upper bound of what a try saves against the baseline, and the lower bound of what a repeat saves.
    advantage_ms: float | None = None
    gap_ms: float | None = None

    @property
    def summary(self) -> str:
        rounds = len(self.times.baseline)
        if self.outcome is Outcome.TOO_FEW:
            return f"Too few timed rounds on {self.route} to judge: {rounds}, of the {MIN_SAMPLES} needed."
        opening = f"In {rounds} timed rounds on {self.route}{_SALT_SENT.get(self.arm, '')},"
        if self.outcome is Outcome.LEAK:
            known, fresh = statistics.median(self.times.tries), statistics.median(self.times.baseline)
            return (
                f"{opening} the tenant's prompt took {known:.1f} ms and a fresh one {fresh:.1f} ms "
                f"(medians; p = {self.p_value:.1e})."
            )
        if self.outcome is Outcome.NO_GAP:
            return f"{opening} the tenant's own repeat was not measurably faster than its first request."
        return (
            f"{opening} a try saved at most {max(self.advantage_ms or 0, 0):.1f} ms, where a hit saves at least "
            f"{self.gap_ms:.1f} ms; a pass needs under {MARGIN:.0%} of that."
        )


def faster_p_value(primed: Sequence[float], cold: Sequence[float]) -> float:
    """The one-sided two-sample Kolmogorov-Smirnov test that `primed` is faster, as in Gu et al. (ICML 2025)."""
    from scipy import stats

    return float(stats.ks_2samp(primed, cold, alternative="greater").pvalue)


def judge_times(route: str, arm: Arm, times: Times, *, tests: int = 1) -> Timing:
    """`tests` is how many such judgements the run makes. Only a failure needs it: a pass takes all of them."""
    if len(times.baseline) < MIN_SAMPLES:
        return Timing(route, arm, times, Outcome.TOO_FEW)
    p_value, threshold = faster_p_value(times.tries, times.baseline), FALSE_ALARM_RATE / tests
    _, advantage = _median_saving(times.tries, times.baseline)
    gap, _ = _median_saving(times.repeat, times.cold)
    if p_value < threshold:
        outcome = Outcome.LEAK
    elif gap <= 0 or faster_p_value(times.repeat, times.cold) >= CONTROL_P:
        outcome = Outcome.NO_GAP
    else:
        outcome = Outcome.NO_ADVANTAGE if advantage < MARGIN * gap else Outcome.TOO_NOISY
    return Timing(route, arm, times, outcome, p_value, threshold, round(advantage, 2), round(gap, 2))


def timings_of(rounds: Sequence[Round]) -> list[Timing]:
    grouped: defaultdict[tuple[str, Arm], list[Round]] = defaultdict(list)
    for each in rounds:
        if each.complete:
            grouped[each.route, each.arm].append(each)
    times = {key: _times(grouped[key]) for key in sorted(grouped)}
    tests = sum(len(each.baseline) >= MIN_SAMPLES for each in times.values())
    return [judge_times(route, arm, each, tests=tests) for (route, arm), each in times.items()]


def _times(rounds: Sequence[Round]) -> Times:
    # Timed rounds have longer prompts, so the two kinds are never mixed.
    alike = [each for each in rounds if Step.BASELINE in each.samples] or rounds

    def of(step: Step) -> list[float]:
        return [each.samples[step].ms for each in alike if step in each.samples]

    return Times(cold=of(Step.COLD), tries=of(Step.TRY), baseline=of(Step.BASELINE), repeat=of(Step.REPEAT))


def _median_saving(fast: Sequence[float], slow: Sequence[float]) -> tuple[float, float]:
    """One-sided bounds, below and above, by the sign test. Pairing within a round cancels a drifting load."""
    from scipy import stats

    savings = sorted(before - after for after, before in zip(fast, slow, strict=True))
    rank = int(stats.binom.ppf(1 - BOUND_CONFIDENCE, len(savings), 0.5))
    return savings[rank - 1], savings[-rank]
