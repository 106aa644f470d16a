"""Runs every check of a plan, one request at a time."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from django.views.decorators.debug import sensitive_variables

from apps.catalog import engine_keys
from apps.common.errors import Unavailable
from apps.gateways.models import PROBE_LIFETIME
from apps.isolation.checking.bench import Bench
from apps.isolation.checking.callers import callers_for, pinned
from apps.isolation.checking.door import check_door
from apps.isolation.checking.duration import estimate
from apps.isolation.checking.effort import possible_routes, stages_for
from apps.isolation.checking.engines import check_fitness, check_salt_versions
from apps.isolation.checking.plan import Plan
from apps.isolation.measurements import Measurement
from apps.isolation.results import Area, Result, placed
from apps.isolation.surroundings.evidence import results_for
from apps.tenants.models import Tenant
from tenancy_probe.caller import Caller, ProbeUnavailable, Progress
from tenancy_probe.doubts import CONTROLS
from tenancy_probe.served import served_routes
from tenancy_probe.verdict import CheckResult, Verdict, overall

# Probe keys must outlast a pool that is this many times slower than it was.
SLOWDOWN = 5


@dataclass
class Evidence:
    results: list[Result] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    requests: int = 0


def measure(plan: Plan, progress: Progress | None = None) -> Evidence:
    evidence = Evidence()

    def count() -> None:
        evidence.requests += 1
        if progress:
            progress()

    try:
        evidence.results += check_fitness(plan)
        evidence.results += _surroundings(plan)
        evidence.results += check_salt_versions(plan)
        for result in check_door(plan):
            evidence.results.append(result)
        for model in plan.models:
            _check_caches(plan, model, evidence, count)
    except (ProbeUnavailable, Unavailable) as error:
        # A retry must not get the chance to wipe out a fail that has been seen.
        if overall(evidence.results) is not Verdict.FAIL:
            raise Unavailable(f"The check was cut short. {_without_names(str(error), plan)}") from None
        reason, remedy = f"The run was cut short. {error}", "Run the check again when everything answers."
        evidence.results.append(Result(CONTROLS, Verdict.INCONCLUSIVE, reason, remedy, area=Area.CACHE))
    return evidence


@sensitive_variables()
def _check_caches(plan: Plan, model: str, evidence: Evidence, count: Callable[[], None]) -> None:
    engine_key = engine_keys.read(plan.pool)
    with callers_for(plan, model, max(PROBE_LIFETIME, SLOWDOWN * estimate(plan).duration)) as callers:
        for replica, endpoint in enumerate(plan.endpoints):
            engine = Caller("the engine", f"{endpoint.url}/v1", engine_key)
            seated = pinned(callers, replica)
            bench = Bench(endpoint, model, seated, engine, evidence.results, evidence.measurements, count)
            # Asked of the engine itself, so that a gateway cannot keep a route out of the check.
            routes = served_routes(engine, model=model, routes=possible_routes(plan, endpoint), progress=count).served
            if not routes:
                reason = "The engine serves this model on no route that takes a salt, so its cache cannot be checked."
                remedy = "Check that the engine still serves the model. For an audio model, security can accept this."
                bench.found(CheckResult(CONTROLS, Verdict.INCONCLUSIVE, reason, remedy), route="")
            for stage in stages_for(plan, endpoint, model, routes):
                stage.run(bench)


def _surroundings(plan: Plan) -> list[Result]:
    """What one data class demands holds back no tenant of another."""
    tenants = Tenant.objects.filter(slug__in=[party.name for party in plan.judged()]).select_related("data_class")
    for_all = results_for(plan.pool, [])
    results = placed(Area.SURROUNDINGS, for_all)
    for data_class in dict.fromkeys(tenant.data_class for tenant in tenants):
        demanded = [result for result in results_for(plan.pool, [data_class]) if result not in for_all]
        slugs = [tenant.slug for tenant in tenants if tenant.data_class == data_class]
        results += placed(Area.SURROUNDINGS, demanded, tenants=slugs)
    return results


def _without_names(text: str, plan: Plan) -> str:
    """An owner reads the errors of its own jobs."""
    names = "|".join(map(re.escape, plan.parties))
    return re.sub(rf"(?<= as )({names})(?= )", "a tenant", text)
