"""What people ask of checks: a run, a baseline, a schedule."""

from typing import Any

from django.core.exceptions import ValidationError

from apps.audit.actions import Action
from apps.audit.services import record
from apps.catalog.models import Pool
from apps.catalog.services import require_in_service
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.common.validation import save_changes
from apps.isolation.models import Depth, PoolRun, Schedule
from apps.isolation.services.gate import ask_again, resume_provisioning
from apps.jobs.kinds import JobKind
from apps.jobs.models import UNFINISHED, Job
from apps.jobs.services import enqueue
from apps.tenants.models import Tenant
from tenancy_probe.verdict import Verdict

ON_REQUEST = "On request"
FROM_COMMAND_LINE = "From the command line"


@serial()
def request_check(actor: Actor, tenant: Tenant) -> Job:
    require(actor, Permission.RETRY_JOBS)
    if not tenant.grants.current().exists():
        raise ValidationError(f"{tenant} has no grant to check.")
    record(actor, Action.CHECK_REQUESTED, tenant, tenant=tenant.slug)
    if tenant.grants.verifying().exists():
        ask_again(tenant.slug)
        provisioning = resume_provisioning(actor, tenant)
        if not tenant.grants.live().exists():
            return provisioning
    return enqueue(JobKind.CHECK_TENANT, tenant.job_subject, actor=actor, tenant=tenant.slug)


@serial()
def request_run(actor: Actor, pool: Pool, *, thorough: bool = False) -> Job:
    require(actor, Permission.RETRY_JOBS)
    require_in_service(pool)
    if job := Job.objects.filter(kind=JobKind.CHECK_POOL, subject=pool.job_subject, state__in=UNFINISHED).first():
        raise ValidationError(f"Job {job.pk} is checking {pool} already. Wait for its verdict.")
    depth = Depth.THOROUGH if thorough else Depth.STANDARD
    record(actor, Action.CHECK_REQUESTED, pool, depth=depth)
    return enqueue(JobKind.CHECK_POOL, pool.job_subject, actor=actor, pool=pool.pk, occasion=ON_REQUEST, depth=depth)


@serial()
def request_verification(actor: Actor, pool: Pool, depth: Depth, tenant: Tenant | None) -> Job:
    """A worker makes the run, since a command may have the portal's AppRole, which reads no engine's key."""
    require(actor, Permission.RETRY_JOBS)
    slug = tenant.slug if tenant else ""
    record(actor, Action.CHECK_REQUESTED, pool, tenant=slug, depth=depth)
    ask_again(slug)
    subject = (tenant or pool).job_subject
    return enqueue(
        JobKind.CHECK_POOL, subject, actor=actor, pool=pool.pk, occasion=FROM_COMMAND_LINE, depth=depth, only=slug
    )


@serial()
def set_baseline(actor: Actor, run: PoolRun) -> None:
    require(actor, Permission.SET_POLICY)
    if run.verdict != Verdict.PASS:
        raise ValidationError("Only a run that passed can be the baseline.")
    run.pool.runs.filter(is_baseline=True).update(is_baseline=False)
    run.is_baseline = True
    run.save(update_fields=["is_baseline"])
    record(actor, Action.CHECK_BASELINE_SET, run)


@serial()
def set_schedule(actor: Actor, **values: Any) -> Schedule:
    require(actor, Permission.SET_POLICY)
    schedule, _ = Schedule.objects.get_or_create()
    if changes := save_changes(schedule, values):
        record(actor, Action.CHECK_SCHEDULE_SET, schedule, changes=changes)
    return schedule
