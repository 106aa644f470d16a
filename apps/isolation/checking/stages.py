"""The stages of the cache check on one model of one replica. Each knows its cost and whom its results concern."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from apps.catalog.models import Endpoint
from apps.isolation.checking.callers import Seat
from apps.isolation.measurements import Measurement
from apps.isolation.results import Area, Result, placed
from apps.salts.models import CANARY
from tenancy_probe import crossing
from tenancy_probe.cache import check_cache, planned_requests
from tenancy_probe.caller import Caller
from tenancy_probe.doubts import CONTROLS, no_room
from tenancy_probe.matrix import APART
from tenancy_probe.pairs import check_pairs, planned_pair_requests
from tenancy_probe.prompts import prompt_words
from tenancy_probe.routes import COMPLETIONS, COUNTED_ROUTES
from tenancy_probe.samples import Arm, Recorder, Sample
from tenancy_probe.verdict import CheckResult, Doubt, Verdict, overall

# Where there never are counts, a cache that is off shows as times that do not differ.
_SIGNS_WITHOUT_COUNTS = {Doubt.CACHING_OFF, Doubt.NO_COUNTS, Doubt.TIMING_NO_GAP}


@dataclass(frozen=True)
class Bench:
    """What the stages work with, and where they leave what they find."""

    endpoint: Endpoint
    model: str
    callers: Mapping[Seat, Caller]
    engine: Caller
    results: list[Result]
    measurements: list[Measurement]
    progress: Callable[[], object]

    @property
    def sizes(self) -> dict[str, Any]:
        facts = self.endpoint.engine
        longest = next((each.max_model_len for each in facts.models if each.name == self.model), None)
        return {"block_size": facts.block_size, "max_model_len": longest}

    @property
    def options(self) -> dict[str, Any]:
        return {"model": self.model, "engine": self.engine, "progress": self.progress, **self.sizes}

    def found(self, result: CheckResult, route: str, seats: Sequence[Seat] = ()) -> None:
        """With no tenant among `seats`, it concerns them all."""
        signs = {Doubt.CACHING_OFF} if route in COUNTED_ROUTES else _SIGNS_WITHOUT_COUNTS
        blind = self.endpoint.engine.prefix_caching is False and bool(result.doubts) and set(result.doubts) <= signs
        tenants = sorted({seat.party.name for seat in seats} - {CANARY})
        where = {"model": self.model, "endpoint": self.endpoint.url, "route": route}
        self.results.extend(placed(Area.CACHE, [result], tenants=tenants, caching_off=blind, **where))

    def keep(self, route: str, samples: list[Sample], **more: Any) -> None:
        self.measurements.append(Measurement(self.endpoint.url, self.model, route, samples, **more))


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
        report = check_pairs(callers, scopes=self.scopes, route=self.route, trials=self.trials, **bench.options)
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
        report = check_cache(sender, other, **self._plan | spared, **bench.options)
        timings = [timing for timing in report.timings if timing.times.baseline]
        bench.keep(self.route, report.samples, timings=timings, leak_rate_bound=report.leak_rate_bound)
        for result in report.results:
            bench.found(result, self.route, [self.sender])


@dataclass(frozen=True)
class Crossing:
    """A route with no counts, read through one that has them. `timed` takes over where that cannot work."""

    timed: Arms
    requests: int = crossing.REQUESTS

    def run(self, bench: Bench) -> None:
        route, seat, recorder = self.timed.route, self.timed.sender, Recorder(bench.model, bench.progress)
        if (words := prompt_words(**bench.sizes)) is None:
            return bench.found(no_room(bench.sizes["max_model_len"]), route)
        result = crossing.check_crossing(recorder, bench.callers[seat], bench.engine, route, words)
        bench.keep(route, recorder.samples)
        if result is None and overall(bench.results) is Verdict.FAIL:
            reason = f"{route} is checked through {COMPLETIONS}, or by many timed requests, which a failed run spares."
            result = CheckResult(crossing.NAME, Verdict.INCONCLUSIVE, reason, "Mend the failure, and check again.")
        return bench.found(result, route, [seat]) if result else replace(self.timed, arms=tuple(Arm)).run(bench)


@dataclass(frozen=True)
class UnseenPairs:
    """Timing every pair would take a number of requests that grows with the square of the tenants."""

    route: str
    requests: int = 0

    def run(self, bench: Bench) -> None:
        reason = "This model reports no cached tokens, so each tenant was timed against the canary, not the others."
        remedy = "Security can accept this result, or give the tenant a pool of its own."
        bench.found(CheckResult(APART, Verdict.INCONCLUSIVE, reason, remedy, (Doubt.NO_COUNTS,)), self.route)
