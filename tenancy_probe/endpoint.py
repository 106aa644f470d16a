"""The endpoint check: does this engine honour salts? It goes straight to the engine, with throwaway salts."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import msgspec

from tenancy_probe.cache import CacheReport, Prober, Sender, report_of
from tenancy_probe.caller import Caller, ProbeUnavailable, Progress
from tenancy_probe.findings import EngineFacts
from tenancy_probe.inconclusive_reasons import CONTROLS, inconclusive, no_room
from tenancy_probe.judgement import ENGINE_QUESTIONS
from tenancy_probe.plan import Plan
from tenancy_probe.prompts import TEMPLATE_ALLOWANCE
from tenancy_probe.routes import COMPLETIONS, COUNTED_ROUTES, RANKED_ROUTES, ROUTES
from tenancy_probe.samples import Arm, Recorder, Round, Step, rounds_of
from tenancy_probe.shape import (
    MEASURING_REQUESTS,
    SPARED_IF_QUICK,
    CacheShape,
    measure_ranks,
    measure_shape,
    pinned,
    served_routes,
)
from tenancy_probe.verdict import CheckResult, Doubt, Verdict, overall

ARMS = (Arm.OTHER_TENANT, Arm.LOST_SALT)
_WORST_FIRST = (Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.PASS)


class EndpointReport(msgspec.Struct, frozen=True):
    shape: CacheShape
    # Those that the model serves. A fail leaves the later ones with no report.
    routes: list[str]
    # By route, with "" for a result about no one route.
    reports: dict[str, CacheReport]

    @property
    def results(self) -> list[CheckResult]:
        return [result for report in self.reports.values() for result in report.results]

    @property
    def verdict(self) -> Verdict:
        return overall(self.results)


def check_endpoint(
    engine: Caller,
    *,
    model: str,
    facts: EngineFacts,
    routes: Sequence[str],
    trials: int = 1,
    timing_samples: int | None = None,
    progress: Progress | None = None,
) -> EndpointReport:
    """Neither another salt nor no salt may find a prompt, on any of `routes` that the model serves, on any rank.

    It returns at the first leak. Raises ProbeUnavailable when the engine is down or busy.
    """
    if routes:
        Plan.of(routes, ARMS, True, trials, timing_samples, CacheShape())
    found = served_routes(engine, model=model, routes=sorted(routes, key=ROUTES.index), progress=progress)
    if not (served := found.served):
        return _unchecked(CacheShape(doubt=Doubt.REFUSED), [], _not_served(found.not_served))

    first, context = served[0], next((each.max_model_len for each in facts.models if each.name == model), None)
    ranks = measure_ranks(engine, model=model, route=first, progress=progress) if first in RANKED_ROUTES else 1

    def measure(*, quick: bool) -> CacheShape:
        shape = measure_shape(
            pinned(engine, 0) if ranks > 1 else engine,
            model=model,
            route=first,
            block_size=facts.block_size,
            max_model_len=context,
            caching=facts.prefix_caching,
            quick=quick,
            progress=progress,
        )
        return msgspec.structs.replace(shape, ranks=ranks)

    check = partial(_check, engine, model, served, trials, timing_samples, progress)
    report = check(shape := measure(quick=True))
    samples = [sample for each in report.reports.values() for sample in each.samples]
    missed = any(sample.step is Step.REPEAT and sample.hit is False for sample in samples)
    # A miss stands, unless it is explained by replicas that the quick look did not meet.
    suspect = missed and report.verdict is not Verdict.FAIL and not shape.doubt
    if suspect and (closer := measure(quick=False)).replicas > shape.replicas:
        return check(closer)
    return report


def planned_endpoint_requests(
    *, routes: Sequence[str], shape: CacheShape | None = None, trials: int = 1, timing_samples: int | None = None
) -> int:
    """Exact for a sound plain engine that serves all of `routes`, and about right for the rest."""
    if not routes:
        return 0
    served = sorted(set(routes), key=ROUTES.index)
    shape = shape or CacheShape.plain(counts=served[0] in COUNTED_ROUTES)
    requests = len(served) + (served[0] in RANKED_ROUTES) + MEASURING_REQUESTS[shape.counts]
    requests -= SPARED_IF_QUICK if shape.counts else 0
    for part in _parts(served, shape, trials, timing_samples):
        requests += sum(part.shape.most_sends(words) + part.shape.tries + 2 for words in part.lengths)
        for arm in part.timed_arms(counted=shape.counts and bool(part.lengths)):
            sends = part.shape.most_sends(part.plan.timed_words(part.route, arm))
            requests += part.plan.timed_trials(part.route) * (sends + 3)
    return requests


@dataclass(frozen=True)
class _Part:
    """One route on one rank."""

    route: str
    rank: int | None
    plan: Plan
    # Where the counts are read. Routes that have none write to the same cache as completions.
    read_on: str
    # The words of each round by counts.
    lengths: list[int] = field(default_factory=list)

    @property
    def shape(self) -> CacheShape:
        return self.plan.shape.on(self.route)

    def timed_arms(self, *, counted: bool) -> Sequence[Arm]:
        return ARMS[: bool(self.plan.timing_samples)] if counted else ARMS


def _parts(served: Sequence[str], shape: CacheShape, trials: int, timing_samples: int | None) -> Iterator[_Part]:
    plan = Plan.of(served, ARMS, True, trials, timing_samples, shape)
    for route in served:
        crosses = route not in COUNTED_ROUTES and COMPLETIONS in served and shape.counts
        lengths = [shape.short_words] * trials if route in COUNTED_ROUTES or crosses or timing_samples == 0 else []
        # An outside cache sits below the routes, so one route shows it.
        if route == served[0] and shape.counts and shape.long_words > shape.short_words:
            lengths += [shape.long_words] * plan.long_trials
        ranks = range(shape.ranks) if shape.on(route).ranks > 1 else [None]
        yield from (_Part(route, rank, plan, COMPLETIONS if crosses else route, lengths) for rank in ranks)


def _check(
    engine: Caller,
    model: str,
    served: list[str],
    trials: int,
    timing_samples: int | None,
    progress: Progress | None,
    shape: CacheShape,
) -> EndpointReport:
    if shape.doubt is Doubt.NO_ROOM:
        return _unchecked(shape, served, no_room(shape.long_words + TEMPLATE_ALLOWANCE))
    parts = list(_parts(served, shape, trials, timing_samples))
    probers = [Prober(Recorder(model, progress), part.shape, stop_at_leak=True) for part in parts]
    reports: dict[int, CacheReport] = {}
    # Counts first, everywhere: timing is slow, and a leak must not wait for it.
    for play in _by_counts, _by_times:
        for index, (part, prober) in enumerate(zip(parts, probers, strict=True)):
            caller = engine if part.rank is None else pinned(engine, part.rank)
            try:
                play(prober, caller, part)
            except ProbeUnavailable:
                # A retry must not get the chance to wipe out a leak that times have shown.
                if _report(prober, part, len(parts)).verdict is not Verdict.FAIL:
                    raise
            reports[index] = report = _report(prober, part, len(parts))
            if report.verdict is Verdict.FAIL:
                # What was still to be timed has no verdict.
                done = {at: each for at, each in reports.items() if at == index or each.verdict is Verdict.PASS}
                return EndpointReport(shape, served, _by_route(parts, done))
    return EndpointReport(shape, served, _by_route(parts, reports))


def _by_counts(prober: Prober, engine: Caller, part: _Part) -> None:
    for trial, words in enumerate(part.lengths, 1):
        # Each try has a salt of its own, so it cannot find what an earlier one left.
        others = [_salted(engine, Arm.OTHER_TENANT) for _ in range(part.shape.tries)]
        others.append(Sender(engine, Arm.LOST_SALT))
        if prober.round(trial, part.route, words, _salted(engine, Arm.OTHER_TENANT), others, read_on=part.read_on):
            return


def _by_times(prober: Prober, engine: Caller, part: _Part) -> None:
    rounds = _telling(prober)
    if any(each.refused for each in rounds):
        return
    counted = bool(rounds) and all(each.doubt is not Doubt.NO_COUNTS for each in rounds)
    for trial in range(1, part.plan.timed_trials(part.route) + 1):
        for arm in part.timed_arms(counted=counted):
            other = Sender(engine, arm) if arm is Arm.LOST_SALT else _salted(engine, arm)
            words = part.plan.timed_words(part.route, arm)
            if prober.round(len(part.lengths) + trial, part.route, words, _salted(engine, arm), [other], timed=True):
                return


def _salted(engine: Caller, arm: Arm) -> Sender:
    return Sender(engine, arm, {"cache_salt": f"throwaway-{secrets.token_hex(16)}"})


def _telling(prober: Prober) -> list[Round]:
    """Leave out the rounds that show only that this route and completions do not meet in a working cache."""
    rounds = rounds_of(prober.recorder.samples)
    crossed = [each for each in rounds if each.read_on != each.route]
    if prober.shape.doubt or any(each.leaked or each.hit(Step.REPEAT) is not False for each in crossed):
        return rounds
    return [each for each in rounds if each.read_on == each.route]


def _report(prober: Prober, part: _Part, parts: int) -> CacheReport:
    samples, trials = prober.recorder.samples, part.plan.trials
    if not (rounds := _telling(prober)):
        unread = inconclusive(CONTROLS, {Doubt.NO_COUNTS: f"on {part.route}"})
        return CacheReport([unread] if unread else [], samples, 0, None)
    report = report_of(rounds, samples, trials, part.shape, ENGINE_QUESTIONS, checks=parts)
    # A leak cuts its round short, which says nothing about the controls.
    results = [each for each in report.results if each.verdict is Verdict.FAIL] or report.results
    return msgspec.structs.replace(report, results=results)


def _by_route(parts: Sequence[_Part], reports: dict[int, CacheReport]) -> dict[str, CacheReport]:
    """The worst rank speaks for a route."""
    merged = {}
    for route in dict.fromkeys(parts[index].route for index in reports):
        ranks = {parts[index].rank: report for index, report in reports.items() if parts[index].route == route}
        rank, worst = min(ranks.items(), key=lambda each: _WORST_FIRST.index(each[1].verdict))
        if rank is not None:
            where = f"data-parallel rank {rank}"
            if worst.verdict is Verdict.PASS:
                where += f", and the same held on each of {len(ranks)} ranks"
            results = [
                msgspec.structs.replace(each, reason=f"{each.reason} That was on {where}.") for each in worst.results
            ]
            samples = [sample for report in ranks.values() for sample in report.samples]
            worst = msgspec.structs.replace(worst, results=results, samples=samples)
        merged[route] = worst
    return merged


def _not_served(refusals: dict[str, str]) -> CheckResult:
    reason = "The engine serves this model on no route that takes a salt, so its cache cannot be checked."
    for route, refusal in list(refusals.items())[:1]:
        reason += f" The answer on {route} was {refusal}."
    remedy = "Check that the engine still serves the model. For an audio model, security can accept this."
    return CheckResult(CONTROLS, Verdict.INCONCLUSIVE, reason, remedy)


def _unchecked(shape: CacheShape, served: list[str], result: CheckResult) -> EndpointReport:
    return EndpointReport(shape, served, {"": CacheReport([result], [], 0, None)})
