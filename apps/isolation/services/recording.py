"""From a run's results to each grant's verdict, and to what a failure sets off."""

from collections.abc import Sequence

import msgspec

from apps.accounts.models import User
from apps.accounts.services.notifications import notify
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import SYSTEM, Permission
from apps.isolation.checking.plan import Plan
from apps.isolation.models import CheckRun, PoolRun
from apps.isolation.results import Result
from apps.isolation.services.accepting import acceptance_of, extend_acceptance
from apps.jobs.kinds import JobKind
from apps.jobs.services import enqueue
from apps.tenants.models import Grant, Tenant, TenantState
from apps.tenants.services.states import suspend
from tenancy_probe.verdict import Verdict, overall


@serial()
def record_run(run: PoolRun, plan: Plan) -> None:
    """A grant that the run was not about is judged only by a fail that concerns it."""
    known_to_fail = run.pool_id in CheckRun.objects.standing_leaks()
    run.save()
    acceptance, failed = acceptance_of(run.pool), []
    planned = {grant.pk for grant in plan.grants}
    for grant in run.pool.grants.current().select_related("tenant__data_class", "model"):
        if not (party := plan.parties.get(grant.tenant.slug)):
            continue
        results = [result for result in run.results if result.concerns(party.name, grant.model.name)]
        if grant.pk in planned or overall(results) is Verdict.FAIL:
            check = _judge(grant, run, results, party.salt.number or 0)
            if check.verdict == Verdict.FAIL:
                failed.append(grant)
            elif acceptance:
                extend_acceptance(acceptance, check)

    if run.verdict == Verdict.FAIL:
        _raise_alarm(run, failed)
        unjudged = run.pool.grants.live().exclude(checks__run=run)
        if not run.whole_pool and not known_to_fail and unjudged.exists():
            enqueue(JobKind.CHECK_POOL, run.pool.job_subject, pool=run.pool_id, occasion="After a failed check")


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


def _raise_alarm(run: PoolRun, failed: Sequence[Grant]) -> None:
    tenants = list(dict.fromkeys(grant.tenant for grant in failed))
    first = next(result for result in run.results if result.verdict is Verdict.FAIL)
    if len(tenants) == 1:
        subject = f"{tenants[0]} failed its isolation check on {run.pool}"
    else:
        subject = f"{run.pool} failed its isolation check"
    security = User.objects.holding(Permission.REVIEW_REQUESTS)
    notify(security, subject, body=f"{first.reason} {first.remedy}".strip(), link=run.get_absolute_url())

    # One that only waits for this pool has sent it nothing.
    exposed = Tenant.objects.filter(pk__in=[grant.tenant_id for grant in failed if grant.live_at])
    for tenant in exposed.filter(state=TenantState.LIVE, data_class__suspend_on_failed_check=True):
        suspend(SYSTEM, tenant, f"It failed an isolation check, which suspends {tenant.data_class} tenants.")
