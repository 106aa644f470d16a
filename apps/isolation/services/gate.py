from apps.audit.actions import Action
from apps.audit.models import Entry
from apps.common.locks import serial
from apps.common.permissions import SYSTEM, Actor
from apps.isolation.surroundings.evidence import unmet_demand
from apps.jobs.kinds import JobKind
from apps.jobs.models import Job, JobState
from apps.jobs.services import enqueue, retry
from apps.tenants.fleet import Fleet
from apps.tenants.models import Grant, Tenant
from apps.tenants.services.grants import open_grant
from tenancy_probe.verdict import Verdict


def needs_check(grant: Grant) -> bool:
    """A fail is measured again only when somebody asks, or a leak that comes and goes would pass in the end."""
    check = grant.checks.first()
    if check is None or check.verdict != Verdict.FAIL:
        return check is None or not check.opens_gate
    asked = Entry.objects.filter(tenant=grant.tenant.slug, action__in=[Action.JOB_RETRIED, Action.CHECK_REQUESTED])
    return asked.filter(time__gt=check.created_at).exists()


@serial()
def open_if_checked(grant: Grant) -> str:
    """Opens the grant, or returns what stands in the way, in words that its owner may read."""
    check, tenant = grant.checks.first(), Tenant.objects.get(pk=grant.tenant_id)
    if check is None:
        return f"{grant} has not been checked."
    if check.verdict != Verdict.FAIL:
        if demand := unmet_demand(grant.pool, tenant.data_class):
            return demand
        if check.is_stale:
            return f"{grant}: its check is too old, or the pool has changed since. Retry checks it again."
    if not check.opens_gate:
        return f"{grant}: the check's verdict is “{check.verdict}”. {check.explanation_for_owner}"
    # The policy may have changed since the approval.
    grant.refresh_from_db()
    if reasons := Fleet().reasons(tenant.slug, tenant, grant.model, grant.pool):
        return f"{grant} is no longer permitted. {' '.join(reason.text for reason in reasons)}"
    open_grant(SYSTEM, grant, evidence=str(check))
    return ""


def resume_provisioning(actor: Actor, tenant: Tenant) -> Job:
    job = Job.objects.filter(kind=JobKind.PROVISION, tenant=tenant.slug).first()
    if job and job.state in (JobState.FAILED, JobState.RETRYING):
        retry(actor, job)
        return job
    return enqueue(JobKind.PROVISION, tenant.job_subject, actor=actor, tenant=tenant.slug)
