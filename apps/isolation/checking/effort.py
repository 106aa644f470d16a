"""Which stages each depth runs. It does no I/O, so the same answer gives a run and its expected duration."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from django.conf import settings

from apps.catalog.models import Endpoint
from apps.isolation.checking.callers import Seat, seats_of
from apps.isolation.checking.plan import Plan
from apps.isolation.checking.stages import Arms, Crossing, Pairs, Stage, UnseenPairs
from apps.isolation.models import Depth
from apps.salts.models import CANARY
from tenancy_gateway.routes import is_open
from tenancy_gateway.snapshot import PoolConfig
from tenancy_probe.routes import COMPLETIONS, COUNTED_ROUTES, ROUTES
from tenancy_probe.samples import CLIENT_SALT_ARMS, Arm
from tenancy_probe.timing import DEFAULT_SAMPLES

OWN_SALT_ARMS = (Arm.OTHER_TENANT, Arm.LOST_SALT)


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


def possible_routes(plan: Plan, endpoint: Endpoint) -> list[str]:
    """Open to tenants, salted by this engine's release, and listed by it if it lists any."""
    facts, open_paths = endpoint.engine, plan.open_paths
    # A dedicated pool opens routes that take no salt too. There is nothing to check on those.
    as_shared = PoolConfig((), shared=True, engine_version=facts.version)
    salted = [route for route in ROUTES if route in open_paths and is_open(as_shared, route)] or ROUTES
    return [route for route in salted if route in open_paths and (not facts.routes or f"POST {route}" in facts.routes)]


def stages_for(plan: Plan, endpoint: Endpoint, model: str, routes: Sequence[str]) -> Iterator[Stage]:
    effort, short, judged = effort_of(plan.depth), plan.depth == Depth.GATE, plan.judged(model)
    canary, lead, counts = Seat(plan.parties[CANARY]), Seat(judged[0]), endpoint.engine.token_details is not False
    everyone = seats_of(list(plan.parties.values()), judged)

    def timed(route: str) -> list[Arms]:
        samples = effort.timing_samples
        return [Arms(route, Seat(party), canary, OWN_SALT_ARMS, 1, samples, counts=False) for party in judged]

    for index, route in enumerate(routes):
        first = index == 0
        if route in COUNTED_ROUTES:
            # Two tenants with one salt show on any route, so a short run meets the neighbours on one.
            seats = everyone if first or not short else seats_of([canary.party, *judged], judged)
            yield Pairs(route, seats, effort.pair_trials)
            arms = tuple(Arm) if not short else CLIENT_SALT_ARMS if first else (Arm.DECOY_SALT,)
            samples = effort.timing_samples if first or plan.depth == Depth.THOROUGH else 0
            yield Arms(route, canary, lead, arms, effort.trials, samples, counts)
            if first and not counts:
                yield from timed(route)
        elif COMPLETIONS in routes:
            yield from map(Crossing, timed(route))
        else:
            yield Arms(route, canary, lead, CLIENT_SALT_ARMS, 1, effort.timing_samples, counts=False)
            yield from timed(route)
            if first and len({party.scope for party in plan.parties.values()} - {canary.scope}) > 1:
                yield UnseenPairs(route)
