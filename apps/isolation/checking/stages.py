"""The stages that show that the gateway gives each tenant its own salt. Each knows its cost and whom it concerns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from apps.isolation.checking.bench import Bench
from apps.isolation.checking.callers import Seat
from apps.isolation.checking.false_alarms import within_the_runs_rate
from tenancy_probe import crossing
from tenancy_probe.cache import check_cache, planned_requests
from tenancy_probe.doubts import CONTROLS
from tenancy_probe.pairs import check_pairs, planned_pair_requests
from tenancy_probe.routes import COMPLETIONS
from tenancy_probe.samples import Arm, Recorder
from tenancy_probe.shape import CacheShape
from tenancy_probe.verdict import CheckResult, Verdict, overall


class Stage(Protocol):
    def requests(self, shape: CacheShape) -> int: ...

    def run(self, bench: Bench) -> None: ...


@dataclass(frozen=True)
class Pairs:
    """Every seat against every other, and against a request with no salt."""

    route: str
    seats: Sequence[Seat]
    trials: int
    repeat_all: bool

    @property
    def _plan(self) -> dict[str, Any]:
        scopes = {seat.name: seat.scope for seat in self.seats}
        return {"scopes": scopes, "route": self.route, "trials": self.trials, "repeat_all": self.repeat_all}

    def requests(self, shape: CacheShape) -> int:
        return planned_pair_requests(with_engine=True, shape=shape, **self._plan)

    def run(self, bench: Bench) -> None:
        def stop(finder: str) -> None:
            # A tenant whose salt is lost shares with no other unless a second's is too, and then one is the finder.
            if seats := [seat for seat in self.seats if seat.name == finder]:
                bench.saw_leak(finder, self.route, seats)

        callers = [bench.callers[seat] for seat in self.seats]
        report = check_pairs(callers, on_leak=stop, **self._plan, **bench.options)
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
    # These two are as `check_cache` takes them.
    timing_samples: int | None
    long: bool = False

    @property
    def _plan(self) -> dict[str, Any]:
        rounds = {"trials": self.trials, "timing_samples": self.timing_samples, "long": self.long}
        return {"routes": [self.route], "arms": self.arms, **rounds}

    def requests(self, shape: CacheShape) -> int:
        return planned_requests(with_engine=True, shape=shape, **self._plan)

    def run(self, bench: Bench) -> None:
        # A second opinion could only confirm a fail, at a cost.
        has_failed = bench.shape.counts and overall(bench.results) is Verdict.FAIL
        plan: dict[str, Any] = self._plan | ({"timing_samples": 0} if has_failed else {})
        plan["on_leak"] = partial(bench.saw_leak, self.other.name, self.route, [self.sender])
        report = check_cache(bench.callers[self.sender], bench.callers[self.other], **plan, **bench.options)
        report = within_the_runs_rate(report, bench.shape, bench.measurements)
        timings = [timing for timing in report.timings if timing.times.baseline]
        bench.keep(self.route, report.samples, timings=timings, leak_rate_bound=report.leak_rate_bound)
        for result in report.results:
            bench.found(result, self.route, [self.sender])


@dataclass(frozen=True)
class Crossing:
    """A route with no counts, read through one that has them. `timed` takes over where that cannot work."""

    timed: Arms

    def requests(self, shape: CacheShape) -> int:
        return crossing.planned_crossing_requests(self.timed.route, shape)

    def run(self, bench: Bench) -> None:
        route, seat, recorder = self.timed.route, self.timed.sender, Recorder(bench.model, bench.progress)
        result = crossing.check_crossing(recorder, bench.callers[seat], bench.engine, route, shape=bench.shape)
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

    def requests(self, shape: CacheShape) -> int:
        return sum(stage.requests(shape) for stage in self.few)

    def run(self, bench: Bench) -> None:
        before = len(bench.results)
        for stage in self.few:
            stage.run(bench)
        if overall(bench.results[before:]) is not Verdict.PASS:
            for stage in self.rest:
                stage.run(bench)
