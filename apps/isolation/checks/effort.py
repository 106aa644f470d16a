"""Which stages each depth runs, and how much that asks of a pool."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import msgspec
from django.conf import settings
from django.db.models import F, Sum

from apps.catalog.models import Endpoint, Pool
from apps.isolation.checks.plan import Party, RunPlan, Seat, make_plan, seats_of
from apps.isolation.checks.stages import Arms, CrossRoute, Pairs, Sampled, Stage
from apps.isolation.models import Depth, PoolRun
from apps.salts.models import CANARY
from tenancy_gateway.routes import is_open
from tenancy_gateway.snapshot import PoolConfig
from tenancy_probe.endpoint import planned_endpoint_requests
from tenancy_probe.routes import COMPLETIONS, COUNTED_ROUTES, ROUTES
from tenancy_probe.samples import CLIENT_SALT_ARMS, Arm
from tenancy_probe.shape import CacheShape
from tenancy_probe.timing import DEFAULT_SAMPLES

# Which stages each depth runs. It does no I/O, so the same answer gives a run and its expected duration.


OWN_SALT_ARMS = (Arm.OTHER_TENANT, Arm.LOST_SALT)
# Enough to reach the threshold where a hit is plainly faster. The counts decide the rest.
SECOND_OPINION_SAMPLES = 12
# For an engine through which a tenant's prompt has leaked, before the gateway is blamed.
SECOND_LOOK_TRIALS = 20
# So many seats make as many tries in one trial as a few do in several, and the oldest entries are control enough.
MANY_SEATS = 20


@dataclass(frozen=True)
class Effort:
    trials: int
    pair_trials: int
    # For a second opinion on the counts, and in their place. None takes only the second.
    timing_samples: int | None


def effort_of(depth: Depth) -> Effort:
    trials = settings.CHECK_TRIALS
    if depth == Depth.THOROUGH:
        # No hit in 60 bounds a leak under 5% of requests.
        return Effort(max(trials, 60), max(trials, 10), timing_samples=100)
    return Effort(trials, trials, None if depth == Depth.GATE else DEFAULT_SAMPLES)


def engine_effort(depth: Depth) -> tuple[int, int | None]:
    """The trials and timing samples of an engine's own check."""
    effort = effort_of(depth)
    return effort.trials, effort.timing_samples if depth == Depth.THOROUGH else None


def wants_second_opinions(plan: RunPlan) -> bool:
    """By timing, on the engines that the tenants were not checked through. A thorough run has timed them all."""
    return plan.depth == Depth.STANDARD and plan.whole_pool


def possible_routes(plan: RunPlan, endpoint: Endpoint) -> list[str]:
    """Open to tenants, salted by this engine's release, and listed by it if it lists any."""
    facts, open_paths = endpoint.engine, plan.open_paths
    # A dedicated pool opens routes that take no salt too. There is nothing to check on those.
    as_shared = PoolConfig((), shared=True, engine_version=facts.version)
    salted = [route for route in ROUTES if route in open_paths and is_open(as_shared, route)] or ROUTES
    return [route for route in salted if route in open_paths and (not facts.routes or f"POST {route}" in facts.routes)]


def stages_for(plan: RunPlan, model: str, routes: Sequence[str], *, counts: bool) -> Iterator[Stage]:
    effort, judged = effort_of(plan.depth), plan.judged(model)
    canary, lead = Seat(plan.parties[CANARY]), Seat(judged[0])
    few = _one_of_each_mode(judged) if plan.depth == Depth.GATE else judged
    rest = [party for party in judged if party not in few]

    def pairs(route: str, parties: Sequence[Party], among: Sequence[Party]) -> Pairs:
        seats = seats_of(among, parties)
        if len(seats) > MANY_SEATS and plan.depth != Depth.THOROUGH:
            return Pairs(route, seats, trials=1, repeat_all=route == routes[0])
        return Pairs(route, seats, effort.pair_trials, repeat_all=True)

    def timed(route: str, parties: Sequence[Party]) -> list[Arms]:
        return [Arms(route, Seat(party), canary, OWN_SALT_ARMS, 1, effort.timing_samples) for party in parties]

    for route in routes:
        first = route == routes[0]
        if route in COUNTED_ROUTES and counts:
            if first or plan.depth != Depth.GATE:
                yield pairs(route, judged, plan.seated)
            else:
                # Two tenants with one salt show on any route, so a short run meets the neighbours on one.
                everyone = [pairs(route, judged, [canary.party, *judged])] if rest else []
                yield Sampled([pairs(route, few, [canary.party, *few])], everyone)
            arms, samples = _arms(plan.depth, first), _samples(plan.depth, first)
            yield Arms(route, canary, lead, arms, effort.trials, samples, long=first)
        elif COMPLETIONS in routes and counts:
            yield Sampled([*map(CrossRoute, timed(route, few))], [*map(CrossRoute, timed(route, rest))])
        else:
            # Timing is dear, so each tenant is timed on one route, and one of each cache mode on the others.
            yield Arms(route, canary, lead, CLIENT_SALT_ARMS, 1, effort.timing_samples)
            yield from timed(route, judged if first else _one_of_each_mode(judged))


def _one_of_each_mode(parties: Sequence[Party]) -> list[Party]:
    """Whether a route carries the salt is the gateway's doing, and differs only by how the salt is derived."""
    return list({party.cache_mode: party for party in random.sample(parties, len(parties))}.values())


def _arms(depth: Depth, first: bool) -> tuple[Arm, ...]:
    """All pairs has tried another tenant and no salt already. Arms for those add times, or more trials."""
    if depth == Depth.GATE:
        return CLIENT_SALT_ARMS if first else (Arm.DECOY_SALT,)
    return tuple(Arm) if first or depth == Depth.THOROUGH else CLIENT_SALT_ARMS


def _samples(depth: Depth, first: bool) -> int | None:
    if depth != Depth.THOROUGH and not first:
        return 0
    return SECOND_OPINION_SAMPLES if depth == Depth.STANDARD else effort_of(depth).timing_samples


# How much a run will ask of a pool.


# Until the pool has had a run.
ASSUMED_PACE = timedelta(milliseconds=250)


@dataclass(frozen=True)
class Estimate:
    depth: Depth
    requests: int
    duration: timedelta

    @property
    def seconds(self) -> int:
        return round(self.duration.total_seconds())

    @property
    def in_words(self) -> str:
        minutes = round(self.duration / timedelta(minutes=1))
        return f"about {minutes:,} minute{'' if minutes == 1 else 's'}" if minutes else "under a minute"


def estimate(plan: RunPlan) -> Estimate:
    """At the pace of the pool's last few runs. Tracing a fault takes more."""
    requests, (trials, samples) = 0, engine_effort(plan.depth)
    for endpoint in plan.endpoints:
        routes, shape, models = possible_routes(plan, endpoint), _shape(endpoint), len(endpoint.engine.models)
        requests += models * planned_endpoint_requests(
            routes=routes, shape=shape, trials=trials, timing_samples=samples
        )
        if endpoint == plan.endpoints[0]:
            for model in plan.models if CANARY in plan.parties else ():
                requests += sum(each.requests(shape) for each in stages_for(plan, model, routes, counts=shape.counts))
        elif plan.grants and wants_second_opinions(plan) and shape.counts:
            requests += models * planned_endpoint_requests(
                routes=routes[:1], shape=shape, timing_samples=SECOND_OPINION_SAMPLES
            )
    recent = PoolRun.objects.filter(pool=plan.pool, requests__gt=0)[:5]
    past = recent.aggregate(time=Sum(F("finished_at") - F("started_at")), sent=Sum("requests"))
    return Estimate(plan.depth, requests, requests * (past["time"] / past["sent"] if past["sent"] else ASSUMED_PACE))


def _shape(endpoint: Endpoint) -> CacheShape:
    check, plain = endpoint.last_check, CacheShape.plain(counts=bool(endpoint.engine.token_details))
    return msgspec.structs.replace(plain.behind(check.replicas), ranks=check.ranks)


def estimates(pool: Pool) -> list[Estimate]:
    """Of the runs that a person can start."""
    plan = make_plan(pool, Depth.STANDARD, on_request=True)
    return [estimate(plan), estimate(replace(plan, depth=Depth.THOROUGH))]


def expected_duration(pool: Pool, depth: Depth) -> timedelta:
    return estimate(make_plan(pool, depth)).duration
