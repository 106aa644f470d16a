"""Ending a tenant. Its history, usage and bills stay."""

from django.core.exceptions import ValidationError

from apps.accounts.models import User
from apps.approvals.services.requesting import withdraw_for_offboarding
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import SYSTEM, Permission
from apps.common.validation import required
from apps.gateways import tasks as gateway
from apps.gateways.services import revoke_key
from apps.jobs.kinds import JobKind
from apps.jobs.models import Job
from apps.jobs.registry import Step
from apps.jobs.services import enqueue
from apps.notifications.services import notify
from apps.salts import services as salts
from apps.tenants.models import Tenant
from apps.tenants.services import sharing, tenants
from apps.tenants.services.grants import end_grant


@serial()
def offboard(actor: User, tenant: Tenant, *, reason: str, confirm: str) -> Job:
    tenant.require_owner(actor, or_holder_of=Permission.CONTROL_TENANTS)
    reason = required(reason, "reason", "Say why the tenant is being offboarded.")
    if confirm != tenant.slug:
        raise ValidationError({"confirm": f"Type {tenant.slug} to confirm."})
    tenants.mark_offboarded(actor, tenant, reason)
    for key in tenant.keys.filter(revoked_at=None):
        revoke_key(actor, key, "Offboarded")
    for grant in tenant.grants.current():
        end_grant(actor, grant, "Offboarded")
    for sharer in tenant.sharing.filter(left_at=None):
        sharing.leave(actor, sharer.group, tenant)
    withdraw_for_offboarding(actor, tenant)
    return enqueue(JobKind.OFFBOARD, tenant.job_subject, actor=actor, tenant=tenant.slug)


def drop_keys(job: Job) -> str:
    return gateway.read_back(Tenant.objects.filter(slug=job.tenant))


def destroy_salt(job: Job) -> str:
    tenant = Tenant.objects.get(slug=job.tenant)
    salts.destroy_scope(salts.scope_for(tenant=tenant))
    with serial():
        record(SYSTEM, Action.OFFBOARDING_CONFIRMED, tenant, tenant=tenant.slug, gateway=job.notes[0])
        body = "Every gateway replica refuses its keys, and its salt is destroyed. Its history is kept."
        if tenant.keys.filter(gateway__unregistered_at__isnull=False, gone_at=None).exists():
            body += " Its keys at a gateway that is no longer registered work until someone deletes them there."
        notify(tenant.owners, f"{tenant} is offboarded", body=body, link=tenant.get_absolute_url())
    return "Vault confirms that every version is destroyed."


STEPS = (
    Step("Confirm that every replica has dropped its keys", drop_keys),
    Step("Destroy its salt", destroy_salt),
)
