"""How much a run will ask of a pool."""

from dataclasses import dataclass, replace
from datetime import timedelta

from django.db.models import F, Sum

from apps.catalog.models import Pool
from apps.isolation.checking.effort import possible_routes, stages_for
from apps.isolation.checking.plan import Plan, make_plan
from apps.isolation.models import Depth, PoolRun
from apps.salts.models import CANARY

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
    requests = 0
    for endpoint in plan.endpoints if CANARY in plan.parties else ():
        routes = possible_routes(plan, endpoint)
        for model in plan.models:
            requests += len(routes) + sum(stage.requests for stage in stages_for(plan, endpoint, model, routes))
    recent = PoolRun.objects.filter(pool=plan.pool, requests__gt=0)[:5]
    past = recent.aggregate(time=Sum(F("finished_at") - F("started_at")), sent=Sum("requests"))
    return Estimate(plan.depth, requests, requests * (past["time"] / past["sent"] if past["sent"] else ASSUMED_PACE))


def estimates(pool: Pool) -> list[Estimate]:
    """Of the runs that a person can start."""
    plan = make_plan(pool, Depth.STANDARD)
    return [estimate(plan), estimate(replace(plan, depth=Depth.THOROUGH))]


def expected_duration(pool: Pool, depth: Depth) -> timedelta:
    return estimate(make_plan(pool, depth)).duration
