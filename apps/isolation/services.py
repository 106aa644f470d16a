"""No grant goes live unchecked: `open_if_checked` is the gate."""

import msgspec
from django.core.exceptions import PermissionDenied, ValidationError

from apps.accounts.models import User
from apps.accounts.services.notifications import notify
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import SYSTEM, Actor, Permission, require
from apps.common.validation import required
from apps.gateways import delivery
from apps.isolation.checking import measure
from apps.isolation.models import CheckRun, EndpointReport
from apps.jobs.kinds import JobKind
from apps.jobs.models import Job, JobState
from apps.jobs.services import enqueue, retry
from apps.salts import services as salts
from apps.salts.queries import salt_in_use
from apps.tenants.fleet import Fleet
from apps.tenants.models import Grant, Tenant, TenantState
from apps.tenants.services.grants import open_grant
from apps.tenants.services.states import suspend
from tenancy_probe.verdict import Verdict, overall

POOL_CHECK = "With the whole pool"


def run_check(grant: Grant, occasion: str) -> CheckRun:
    """Raises `Unavailable`, and records nothing, when a server is down: that is no verdict."""
    salt = salt_in_use(grant.tenant) or salts.ensure_salt(salts.scope_for(tenant=grant.tenant))
    canary_salt = salts.ensure_salt(salts.scope_for())
    delivery.confirm([delivery.name_of(grant.pool.gateway_id)], [grant.tenant], [salt, canary_salt])
    return record_check(grant, measure(grant), occasion=occasion, salt_version=salt.number or 0)


@serial()
def record_check(grant: Grant, reports: list[EndpointReport], *, occasion: str, salt_version: int) -> CheckRun:
    verdict = overall(result for endpoint in reports for result in endpoint.report.results)
    known_to_leak = grant.pool_id in CheckRun.objects.standing_leaks()
    run = grant.checks.create(
        verdict=verdict, occasion=occasion, salt_version=salt_version, evidence=msgspec.to_builtins(reports)
    )
    tenant = Tenant.objects.get(pk=grant.tenant_id)
    record(SYSTEM, Action.CHECK_RUN, run, tenant=tenant.slug, verdict=verdict, occasion=occasion)
    if verdict is Verdict.FAIL:
        _raise_alarm(run, tenant)
        if not known_to_leak and occasion != POOL_CHECK:
            enqueue(JobKind.RECHECK_POOL, grant.pool.job_subject, pool=grant.pool_id)
    return run


def _raise_alarm(run: CheckRun, tenant: Tenant) -> None:
    pool = run.grant.pool
    security = User.objects.holding(Permission.REVIEW_REQUESTS)
    notify(
        security, f"{tenant} failed its isolation check on {pool}", body=run.explanation, link=run.get_absolute_url()
    )
    exposed = tenant.state == TenantState.LIVE and tenant.grants.live().filter(pool=pool).exists()
    if exposed and tenant.data_class.suspend_on_failed_check:
        suspend(SYSTEM, tenant, f"It failed an isolation check, which suspends {tenant.data_class} tenants.")


@serial()
def open_if_checked(grant: Grant) -> str:
    """Opens the grant, or returns what stands in the way."""
    run, tenant = grant.checks.first(), Tenant.objects.get(pk=grant.tenant_id)
    if run is None:
        return f"{grant} has not been checked."
    if run.is_stale and run.verdict != Verdict.FAIL:
        return f"{grant}: the pool's engines have changed since its check. Retry checks it again."
    if not run.opens_gate:
        return f"{grant}: the check's verdict is “{run.verdict}”. {run.explanation}"
    # The policy may have changed since the approval.
    grant.refresh_from_db()
    if reasons := Fleet().reasons(tenant.slug, tenant, grant.model, grant.pool):
        return f"{grant} is no longer permitted. {' '.join(reason.text for reason in reasons)}"
    open_grant(SYSTEM, grant, evidence=str(run))
    return ""


def why_not_acceptable(run: CheckRun) -> str:
    """Empty if security may accept this run in place of a pass."""
    grant = run.grant
    if run.verdict != Verdict.INCONCLUSIVE or run.accepted_by or grant.state != "verifying":
        return "Only an inconclusive check of a grant that is waiting can be accepted."
    if grant.checks.first() != run or run.is_stale:
        return "A newer check, or a change to the pool's engines, has replaced this one."
    # Otherwise a leak could be hidden by making the check blind.
    same_place = CheckRun.objects.filter(grant__tenant=grant.tenant, grant__pool=grant.pool, grant__model=grant.model)
    conclusive = same_place.exclude(verdict=Verdict.INCONCLUSIVE).first()
    if conclusive and conclusive.verdict == Verdict.FAIL:
        return "An earlier check saw a leak here, and only a pass can clear that."
    return ""


@serial()
def accept(actor: User, run: CheckRun, reason: str) -> None:
    require(actor, Permission.REVIEW_REQUESTS)
    run.refresh_from_db()
    tenant = run.grant.tenant
    if tenant.is_owner(actor) or actor == run.grant.requester:
        raise PermissionDenied("You own this tenant or asked for this grant, so someone else must accept its check.")
    if obstacle := why_not_acceptable(run):
        raise ValidationError(obstacle)
    run.accepted_by = actor
    run.acceptance_reason = required(reason, "reason", "Say why the grant may go live without a pass.")
    run.save()
    record(actor, Action.CHECK_ACCEPTED, run, tenant=tenant.slug, reason=run.acceptance_reason)
    _resume_provisioning(actor, tenant)


@serial()
def request_check(actor: Actor, tenant: Tenant) -> Job:
    require(actor, Permission.RETRY_JOBS)
    if not tenant.grants.current().exists():
        raise ValidationError(f"{tenant} has no grant to check.")
    record(actor, Action.CHECK_REQUESTED, tenant, tenant=tenant.slug)
    if tenant.grants.verifying().exists():
        provisioning = _resume_provisioning(actor, tenant)
        if not tenant.grants.live().exists():
            return provisioning
    return enqueue(JobKind.CHECK_TENANT, tenant.job_subject, actor=actor, tenant=tenant.slug)


def _resume_provisioning(actor: Actor, tenant: Tenant) -> Job:
    job = Job.objects.filter(kind=JobKind.PROVISION, tenant=tenant.slug).first()
    if job and job.state in (JobState.FAILED, JobState.RETRYING):
        retry(actor, job)
        return job
    return enqueue(JobKind.PROVISION, tenant.job_subject, actor=actor, tenant=tenant.slug)
