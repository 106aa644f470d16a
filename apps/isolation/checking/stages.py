"""The stages of the cache check on one model of one replica. Each knows its cost and whom its results concern."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from apps.isolation.checking.bench import Bench
from apps.isolation.checking.callers import Seat
from apps.isolation.checking.false_alarms import within_the_runs_rate
from tenancy_probe import crossing
from tenancy_probe.cache import check_cache, planned_requests
from tenancy_probe.doubts import CONTROLS, no_room
from tenancy_probe.matrix import APART
from tenancy_probe.pairs import check_pairs, planned_pair_requests
from tenancy_probe.prompts import prompt_words
from tenancy_probe.routes import COMPLETIONS
from tenancy_probe.samples import Arm, Recorder
from tenancy_probe.verdict import CheckResult, Doubt, Verdict, overall

# A saving that stands out from any noise, so that longer prompts would add nothing but load.
CLEAR_SAVING_MS = 100


class Stage(Protocol):
    @property
    def requests(self) -> int: ...

    def run(self, bench: Bench) -> None: ...


@dataclass(frozen=True)
class Pairs:
    """Every seat against every other, and against a request with no salt."""

    route: str
    seats: Sequence[Seat]
    trials: int

    @property
    def scopes(self) -> dict[str, str]:
        return {seat.name: seat.scope for seat in self.seats}

    @property
    def requests(self) -> int:
        return planned_pair_requests(self.scopes, trials=self.trials, with_engine=True)

    def run(self, bench: Bench) -> None:
        callers = [bench.callers[seat] for seat in self.seats]
        report = check_pairs(callers, scopes=self.scopes, route=self.route, trials=self.trials, **bench.options())
        bench.keep(self.route, report.samples, matrix=report.matrix)
        given: dict[Verdict, list[Seat]] = {Verdict.FAIL: [], Verdict.INCONCLUSIVE: []}
        for seat in self.seats if report.verdict is not Verdict.PASS else ():
            given.get(report.verdict_for(seat.name), []).append(seat)
        for result in report.results:
            bench.found(result, self.route, given.get(result.verdict, ()))
        if given[Verdict.INCONCLUSIVE] and not report.doubts:
            reason, remedy = "A leak that could not be traced may touch other tenants.", "Mend it, and check again."
            unclear = CheckResult(CONTROLS, Verdict.INCONCLUSIVE, reason, remedy)
            bench.found(unclear, self.route, given[Verdict.INCONCLUSIVE])


@dataclass(frozen=True)
class Arms:
    """Can `other`, or a request with no salt, find what `sender` sent? From the canary, the answer holds for all."""

    route: str
    sender: Seat
    other: Seat
    arms: Sequence[Arm]
    trials: int
    # As `check_cache` takes it.
    timing_samples: int | None
    counts: bool = True

    @property
    def _plan(self) -> dict[str, Any]:
        return {"routes": [self.route], "arms": self.arms, "trials": self.trials, "timing_samples": self.timing_samples}

    @property
    def requests(self) -> int:
        return planned_requests(with_engine=True, counts=self.counts, **self._plan)

    def run(self, bench: Bench) -> None:
        # A second opinion could only confirm a fail, at a cost.
        spared: dict[str, Any] = {"timing_samples": 0} if self.counts and overall(bench.results) is Verdict.FAIL else {}
        sender, other = bench.callers[self.sender], bench.callers[self.other]
        report = check_cache(sender, other, **self._plan | spared, **bench.options(short=self._can_be_short(bench)))
        report = within_the_runs_rate(report, bench.measurements)
        timings = [timing for timing in report.timings if timing.times.baseline]
        bench.keep(self.route, report.samples, timings=timings, leak_rate_bound=report.leak_rate_bound)
        for result in report.results:
            bench.found(result, self.route, [self.sender])

    def _can_be_short(self, bench: Bench) -> bool:
        """Timing needs long prompts, unless the engine is slow. Samples that it does not judge settle this."""
        if self.timing_samples == 0:
            return True
        saving = bench.saving_ms(self.route)
        return saving is not None and (self.timing_samples is None or saving >= CLEAR_SAVING_MS)


@dataclass(frozen=True)
class Crossing:
    """A route with no counts, read through one that has them. `timed` takes over where that cannot work."""

    timed: Arms
    requests: int = crossing.REQUESTS

    def run(self, bench: Bench) -> None:
        route, seat, recorder = self.timed.route, self.timed.sender, Recorder(bench.model, bench.progress)
        if (words := prompt_words(**bench.sizes())) is None:
            return bench.found(no_room(bench.sizes()["max_model_len"]), route)
        result = crossing.check_crossing(recorder, bench.callers[seat], bench.engine, route, words)
        bench.keep(route, recorder.samples)
        if result is None and overall(bench.results) is Verdict.FAIL:
            reason = f"{route} is checked through {COMPLETIONS}, or by many timed requests, which a failed run spares."
            result = CheckResult(crossing.NAME, Verdict.INCONCLUSIVE, reason, "Mend the failure, and check again.")
        return bench.found(result, route, [seat]) if result else replace(self.timed, arms=tuple(Arm)).run(bench)


@dataclass(frozen=True)
class Sampled:
    """A few tenants stand for all. Unless they pass, the rest are measured too, so that each has its own verdict."""

    few: Sequence[Stage]
    rest: Sequence[Stage]

    @property
    def requests(self) -> int:
        return sum(stage.requests for stage in self.few)

    def run(self, bench: Bench) -> None:
        before = len(bench.results)
        for stage in self.few:
            stage.run(bench)
        if overall(bench.results[before:]) is not Verdict.PASS:
            for stage in self.rest:
                stage.run(bench)


@dataclass(frozen=True)
class UnseenPairs:
    """Timing every pair would take a number of requests that grows with the square of the tenants."""

    route: str
    requests: int = 0

    def run(self, bench: Bench) -> None:
        reason = "This model reports no cached tokens, so each tenant was timed against the canary, not the others."
        remedy = "Security can accept this result, or give the tenant a pool of its own."
        bench.found(CheckResult(APART, Verdict.INCONCLUSIVE, reason, remedy, (Doubt.NO_COUNTS,)), self.route)
