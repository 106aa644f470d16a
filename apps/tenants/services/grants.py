"""A grant's two transitions. They are steps of other services, which check the permission."""

from django.utils import timezone

from apps.accounts.services.notifications import notify
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import Actor
from apps.jobs.services import push_config
from apps.tenants.models import Grant, Tenant, TenantState


@serial()
def open_grant(actor: Actor, grant: Grant, *, evidence: str) -> None:
    """Only for the gate in apps.isolation."""
    grant.refresh_from_db()
    if grant.live_at or grant.ended_at:
        return
    tenant = grant.tenant
    for earlier in tenant.grants.live().filter(model=grant.model):
        end_grant(actor, earlier, f"Replaced by request {grant.request_number}")
    grant.live_at = timezone.now()
    grant.save(update_fields=["live_at"])
    record(
        actor,
        Action.GRANT_OPENED,
        grant,
        tenant=tenant.slug,
        approvers=grant.approvers.all(),
        evidence=evidence,
    )

    waiting = Tenant.objects.filter(pk=tenant.pk, state__in=[TenantState.PROVISIONING, TenantState.VERIFYING])
    if waiting.update(state=TenantState.LIVE):
        record(actor, Action.TENANT_LIVE, tenant, tenant=tenant.slug)
        notify(tenant.owners, f"{tenant} is live", body="Create a key to start.", link=tenant.get_absolute_url())
    push_config()


@serial()
def end_grant(actor: Actor, grant: Grant, reason: str) -> None:
    if Grant.objects.current().filter(pk=grant.pk).update(ended_at=timezone.now(), end_reason=reason):
        record(actor, Action.GRANT_ENDED, grant, tenant=grant.tenant.slug, reason=reason)
        push_config()
