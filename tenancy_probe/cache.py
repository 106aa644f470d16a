"""The cache check: can anyone else find a tenant's prompt in the engine's prefix cache?"""

import random
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import msgspec

from tenancy_probe.caller import Caller, ProbeUnavailable, Progress
from tenancy_probe.doubts import no_room
from tenancy_probe.judgement import judge, leak_rate_bound
from tenancy_probe.plan import ARMS, Cell, Plan, planned_requests
from tenancy_probe.prompts import TIMED_WORDS, fresh_prompt, prompt_words
from tenancy_probe.routes import CHAT, COUNTED_ROUTES, ROUTES
from tenancy_probe.samples import Arm, Recorder, Sample, Step, rounds_of
from tenancy_probe.served import served_routes
from tenancy_probe.timing import Timing, timings_of
from tenancy_probe.verdict import CheckResult, Doubt, Verdict, overall

__all__ = [
    "COUNTED_ROUTES",
    "ROUTES",
    "Arm",
    "CacheReport",
    "Caller",
    "Doubt",
    "ProbeUnavailable",
    "check_cache",
    "planned_requests",
    "served_routes",
]


class CacheReport(msgspec.Struct, frozen=True):
    results: list[CheckResult]
    samples: list[Sample]
    trials: int
    # At 95% confidence, from the counts. None when a leak was seen or the counts could not have shown one.
    leak_rate_bound: float | None
    # One for each arm on each route, even where there were too few times to judge.
    timings: list[Timing] = []

    @property
    def verdict(self) -> Verdict:
        return overall(self.results)

    @property
    def doubts(self) -> set[Doubt]:
        return {doubt for result in self.results for doubt in result.doubts}


def check_cache(
    tenant: Caller,
    neighbour: Caller,
    *,
    model: str,
    block_size: int | None,
    engine: Caller | None = None,
    routes: Sequence[str] = (CHAT,),
    arms: Collection[Arm] = ARMS,
    trials: int = 3,
    max_model_len: int | None = None,
    timing_samples: int | None = None,
    replicas: int = 1,
    progress: Progress | None = None,
) -> CacheReport:
    """Run each arm `trials` times on each route, one request at a time, and then the timed rounds.

    With `timing_samples` None, only what has no counts is timed. A number also gets a second opinion on the
    counts, and 0 times nothing. All callers must reach one replica, or a balancer in front of `replicas` of them.
    Raises ProbeUnavailable when a server is down or busy.
    """
    plan = Plan.of(routes, arms, engine is not None, trials, timing_samples, replicas)
    words = prompt_words(block_size, max_model_len)
    timed_words = prompt_words(block_size, max_model_len, at_least=TIMED_WORDS)
    if words is None or timed_words is None:
        return CacheReport([no_room(max_model_len)], [], trials=0, leak_rate_bound=None)

    recorder = Recorder(model, progress)
    run = _Run(recorder, tenant, neighbour, engine, plan.spreads)
    try:
        run.trials(range(1, trials + 1), plan.counted, words, timed=False)
        timed = _cells_to_time(plan, recorder.samples)
        run.trials(range(trials + 1, trials + plan.timed_trials + 1), timed, timed_words, timed=True)
    except ProbeUnavailable:
        # A retry must not get the chance to wipe out a leak that has been seen.
        if not recorder.samples or _report(recorder.samples, trials).verdict is not Verdict.FAIL:
            raise
    return _report(recorder.samples, trials)


def _cells_to_time(plan: Plan, samples: Sequence[Sample]) -> list[Cell]:
    rounds = rounds_of(samples)
    uncounted = {(each.route, each.arm) for each in rounds if each.doubt is Doubt.NO_COUNTS}
    refused = {(each.route, each.arm) for each in rounds if each.refused}
    return [cell for cell in plan.timed(uncounted) if cell not in refused]


def _report(samples: list[Sample], trials: int) -> CacheReport:
    rounds = rounds_of(samples)
    timings = timings_of(rounds)
    reached = min(samples[-1].trial, trials)
    return CacheReport(judge(rounds, timings), samples, reached, leak_rate_bound(rounds, timings), timings)


@dataclass(frozen=True)
class _Run:
    recorder: Recorder
    tenant: Caller
    neighbour: Caller
    engine: Caller | None
    spreads: int

    def trials(self, numbers: range, cells: Sequence[Cell], words: int, *, timed: bool) -> None:
        for trial in numbers:
            for route, arm in random.sample(cells, len(cells)):
                self._round(trial, route, arm, words, timed)

    def _round(self, trial: int, route: str, arm: Arm, words: int, timed: bool) -> None:
        other = self.engine if self.engine and arm is Arm.LOST_SALT else self.neighbour
        # Each round has its own prompt, since a try stores it where the next arm's try could find it.
        prompt, fields = fresh_prompt(words), _client_fields(arm)
        # From one caller and in either order, so that only a cache can make the try faster than the baseline.
        middle = random.sample([Step.TRY, Step.BASELINE], 2) if timed else [Step.TRY]
        for step in Step.COLD, *[Step.SPREAD] * self.spreads, *middle, Step.REPEAT:
            caller = other if step in middle else self.tenant
            text = fresh_prompt(words) if step is Step.BASELINE else prompt
            if self.recorder.send(caller, text, trial=trial, route=route, arm=arm, step=step, fields=fields).refusal:
                return


def _client_fields(arm: Arm) -> dict[str, object]:
    if arm is Arm.DECOY_SALT:
        return {"cache_salt": f"decoy-{secrets.token_hex(8)}"}
    return {"cache_salt": None} if arm is Arm.NULL_SALT else {}
