"""How much a run will ask of a pool."""

from dataclasses import dataclass, replace
from datetime import timedelta

import msgspec
from django.db.models import F, Sum

from apps.catalog.models import Endpoint, Pool
from apps.isolation.checking.effort import (
    SECOND_OPINION_SAMPLES,
    engine_effort,
    possible_routes,
    stages_for,
    wants_second_opinions,
)
from apps.isolation.checking.plan import Plan, make_plan
from apps.isolation.models import Depth, PoolRun
from apps.salts.models import CANARY
from tenancy_probe.endpoint import planned_endpoint_requests
from tenancy_probe.shape import CacheShape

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


def estimate(plan: Plan) -> Estimate:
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
