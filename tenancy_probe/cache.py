"""The cache check: can anyone else find a tenant's prompt in the engine's prefix cache?"""

import random
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from tenancy_probe.caller import Caller, ProbeUnavailable, Progress
from tenancy_probe.inconclusive_reasons import no_room
from tenancy_probe.judgement import QUESTIONS, Question, judge, leak_rate_bound
from tenancy_probe.plan import ARMS, Cell, Plan, planned_requests
from tenancy_probe.prompts import TEMPLATE_ALLOWANCE, fresh_prompt
from tenancy_probe.routes import CHAT, COUNTED_ROUTES, ROUTES
from tenancy_probe.samples import Arm, Recorder, Round, Sample, Step, rounds_of
from tenancy_probe.shape import CacheShape, measure_shape, served_routes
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
    shape: CacheShape | None = None,
    block_size: int | None = None,
    engine: Caller | None = None,
    routes: Sequence[str] = (CHAT,),
    arms: Collection[Arm] = ARMS,
    trials: int = 3,
    long: bool = True,
    max_model_len: int | None = None,
    timing_samples: int | None = None,
    replicas: int = 1,
    on_leak: Callable[[], object] | None = None,
    progress: Progress | None = None,
) -> CacheReport:
    """Run each arm `trials` times on each route, one request at a time, then a few long rounds, then the timed ones.

    With no `shape` it measures one, with `block_size` and `max_model_len` as hints. `replicas` is the least number
    to reach. With `timing_samples` None, only what has no counts is timed. A number also gets a second opinion on
    the counts, and 0 times nothing. `on_leak` is called at each count that shows a leak. Raises ProbeUnavailable
    when a server is down or busy.
    """
    # Before anything is sent, so that a wrong call costs nothing.
    plan = Plan.of(routes, arms, engine is not None, trials, timing_samples, (shape or CacheShape()).behind(replicas))
    if shape is None:
        route = min(routes, key=ROUTES.index)
        measured = measure_shape(
            tenant, model=model, route=route, block_size=block_size, max_model_len=max_model_len, progress=progress
        )
        plan = replace(plan, shape=measured.behind(replicas)).meeting_every_replica()
    shape, trials = plan.shape, plan.trials
    if shape.doubt is Doubt.NO_ROOM:
        return CacheReport([no_room(shape.long_words + TEMPLATE_ALLOWANCE)], [], trials=0, leak_rate_bound=None)
    prober = Prober(Recorder(model, progress), shape, on_leak=on_leak)
    samples = prober.recorder.samples

    def play(trial: int, cells: Sequence[Cell], words: int | None) -> None:
        """With no `words` the rounds are timed."""
        # Each round has its own prompt, since a try stores it where the next arm's try could find it.
        for route, arm in random.sample(cells, len(cells)):
            other, fields = engine if engine and arm is Arm.LOST_SALT else neighbour, _client_fields(arm)
            owner, others = Sender(tenant, arm, fields), [Sender(other, arm, fields)]
            prober.round(trial, route, words or plan.timed_words(route, arm), owner, others, timed=words is None)

    def report() -> CacheReport:
        return report_of(rounds_of(samples), samples, trials, plan.shape)

    try:
        for trial in range(1, trials + 1):
            play(trial, plan.counted, shape.short_words)
        for trial in range(1, plan.long_trials + 1):
            play(trials + trial, plan.long if long else [], shape.long_words)
        timed, before = _cells_to_time(plan, samples), samples[-1].trial if samples else trials
        for trial in range(1, max(map(plan.timed_trials, routes)) + 1):
            due = [(route, arm) for route, arm in timed if trial <= plan.timed_trials(route)]
            play(before + trial, due, None)
    except ProbeUnavailable:
        # A retry must not get the chance to wipe out a leak that has been seen.
        if not samples or report().verdict is not Verdict.FAIL:
            raise
    return report()


def report_of(
    rounds: Sequence[Round],
    samples: list[Sample],
    trials: int,
    shape: CacheShape,
    questions: Sequence[Question] = QUESTIONS,
    *,
    checks: int = 1,
) -> CacheReport:
    timings = timings_of(rounds, shape, checks=checks)
    results, reached = judge(rounds, timings, shape, questions), min(samples[-1].trial, trials)
    return CacheReport(results, samples, reached, None if shape.doubt else leak_rate_bound(rounds, timings), timings)


@dataclass(frozen=True)
class Sender:
    caller: Caller
    arm: Arm
    fields: Mapping[str, object] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Prober:
    recorder: Recorder
    shape: CacheShape
    stop_at_leak: bool = False
    on_leak: Callable[[], object] | None = None

    def round(
        self,
        trial: int,
        route: str,
        words: int,
        owner: Sender,
        others: Sequence[Sender],
        *,
        read_on: str | None = None,
        timed: bool = False,
    ) -> bool:
        """The owner caches a fresh prompt, the others try it, and the owner repeats it. True if a leak stopped it."""
        prompt, seen = fresh_prompt(words), dict[Step, Sample]()
        steps = [(owner, Step.COLD), *[(owner, Step.SPREAD)] * (self.shape.on(route).draw_sends(words) - 1)]
        for other in others:
            # From one caller and in either order, so that only a cache can make the try faster than the baseline.
            middle = random.sample([Step.TRY, Step.BASELINE], 2) if timed else [Step.TRY]
            steps += [(other, step) for step in middle]
        for sender, step in [*steps, (owner, Step.REPEAT)]:
            seen[step] = self.recorder.send(
                sender.caller,
                fresh_prompt(words) if step is Step.BASELINE else prompt,
                trial=trial,
                route=route if step in (Step.COLD, Step.SPREAD) else read_on or route,
                arm=sender.arm,
                step=step,
                fields=sender.fields,
            )
            if seen[step].refusal:
                break
            if step in (Step.TRY, Step.BASELINE) and Round(route, sender.arm, seen).leaked:
                if self.on_leak:
                    self.on_leak()
                if self.stop_at_leak:
                    return True
        return False


def _cells_to_time(plan: Plan, samples: Sequence[Sample]) -> list[Cell]:
    rounds = rounds_of(samples)
    uncounted = {(each.route, each.arm) for each in rounds if each.doubt is Doubt.NO_COUNTS}
    refused = {(each.route, each.arm) for each in rounds if each.refused}
    return [cell for cell in plan.timed(uncounted) if cell not in refused]


def _client_fields(arm: Arm) -> dict[str, object]:
    if arm is Arm.DECOY_SALT:
        return {"cache_salt": f"decoy-{secrets.token_hex(8)}"}
    return {"cache_salt": None} if arm is Arm.NULL_SALT else {}
