"""From a run's results to each endpoint's and each grant's verdict, and to the faults that a pass clears."""

from collections.abc import Sequence

import msgspec
from django.db.models import Q

from apps.audit.actions import Action
from apps.audit.services import record
from apps.catalog.models import Fault, Part, Pool
from apps.common.locks import serial
from apps.common.permissions import SYSTEM
from apps.isolation.checking.measuring import Evidence
from apps.isolation.checking.plan import Plan
from apps.isolation.models import CheckRun, PoolRun
from apps.isolation.results import Result
from apps.isolation.services import admission, containment
from apps.isolation.services.accepting import acceptance_of, extend_acceptance, extend_to_endpoints
from apps.jobs.kinds import JobKind
from apps.jobs.services import enqueue
from apps.tenants.models import Grant
from tenancy_probe.verdict import Verdict, overall


@serial()
def record_run(run: PoolRun, plan: Plan, evidence: Evidence) -> None:
    """A grant that the run was not about is judged only by a fail that concerns it."""
    run.save()
    pool, acceptance = run.pool, acceptance_of(run.pool)
    failed = [endpoint.url for endpoint, check in evidence.endpoints.items() if check.verdict == Verdict.FAIL]
    found = pool.faults.open().filter(Q(pk__in=[each.pk for each in evidence.faults]) | Q(endpoint__in=failed))
    is_news = found.filter(run=None, stops_calls=True).exists()
    found.filter(run=None).update(run=run.pk)
    mended = [fault.pk for fault in pool.faults.open().exclude(pk__in=found) if _is_mended(fault, run, plan)]
    containment.clear(pool.faults.filter(pk__in=mended), run.pk)

    for endpoint, check in evidence.endpoints.items():
        admission.record_check(endpoint, msgspec.structs.replace(check, run=run.pk))
    if acceptance:
        extend_to_endpoints(acceptance)

    planned = {grant.pk for grant in plan.grants}
    for grant in pool.grants.current().select_related("tenant__data_class", "model"):
        if not (party := plan.parties.get(grant.tenant.slug)):
            continue
        results = [
            each for each in run.results if each.concerns(party.name, grant.model.name, live=bool(grant.live_at))
        ]
        if grant.pk in planned or overall(results) is Verdict.FAIL:
            verdict = _judge(grant, run, results, party.salt.number or 0)
            if acceptance:
                extend_acceptance(acceptance, verdict)
    if is_news:
        _look_further(run)


def _is_mended(fault: Fault, run: PoolRun, plan: Plan) -> bool:
    """An engine's fault is cleared with its endpoint."""
    if fault.part == Part.ENGINE or (fault.stops_calls and not plan.on_request):
        return False
    # A gateway can be at fault for one model alone.
    grants = run.pool.grants.current().filter(**{"tenant__slug": fault.tenant} if fault.tenant else {})
    judged = {grant.model_id for grant in plan.grants if fault.tenant in ("", grant.tenant.slug)}
    if not judged or set(grants.values_list("model", flat=True)) - judged:
        return False
    same = [each for each in run.results if (each.part, each.area) == (fault.part, fault.area)]
    same = [each for each in same if not each.tenants or fault.tenant in each.tenants]
    # A network probe that passes leaves no result.
    return overall(same) is Verdict.PASS or (fault.part == Part.NETWORK and overall(same) is not Verdict.FAIL)


def _look_further(run: PoolRun) -> None:
    """What a gateway does to one tenant it may do to any, on any of its pools."""
    unjudged = Grant.objects.live().filter(pool__gateway=run.pool.gateway_id).exclude(checks__run=run)
    for pool in Pool.objects.filter(pk__in=unjudged.values("pool")):
        enqueue(JobKind.CHECK_POOL, pool.job_subject, pool=pool.pk, occasion="After a failed check")


def _judge(grant: Grant, run: PoolRun, results: Sequence[Result], salt_version: int) -> CheckRun:
    objections = [result for result in results if result.verdict is not Verdict.PASS]
    earlier = CheckRun.objects.standing_fail(grant) if objections else None
    failed_areas = {result.area for result in earlier.objections} if earlier else set()
    check = grant.checks.create(
        run=run,
        verdict=overall(results),
        occasion=run.occasion,
        salt_version=salt_version,
        evidence=msgspec.to_builtins(objections),
        clears_fail=bool(failed_areas) and failed_areas.isdisjoint(result.area for result in objections),
    )
    record(SYSTEM, Action.CHECK_RUN, check, tenant=grant.tenant.slug, verdict=check.verdict, occasion=run.occasion)
    return check
