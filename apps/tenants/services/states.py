"""A tenant's transitions, but for going live. Each is a conditional update: a double click does nothing."""

from django.core.exceptions import ValidationError
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import SYSTEM, Actor, Permission, require
from apps.common.validation import required
from apps.jobs.services import push_config
from apps.notifications.services import notify
from apps.tenants.models import Tenant, TenantState


@serial()
def begin_verifying(tenant: Tenant) -> None:
    if Tenant.objects.filter(pk=tenant.pk, state=TenantState.PROVISIONING).update(state=TenantState.VERIFYING):
        record(SYSTEM, Action.TENANT_VERIFYING, tenant, tenant=tenant.slug)


@serial()
def suspend(actor: Actor, tenant: Tenant, reason: str) -> None:
    """The emergency stop: every key is refused until the tenant is resumed. An owner may pull it too."""
    tenant.require_owner(actor, or_holder_of=Permission.CONTROL_TENANTS)
    reason = required(reason, "reason", "Say why the tenant is being suspended.")
    _move(tenant, TenantState.SUSPENDED, TenantState.PROVISIONING, TenantState.VERIFYING, TenantState.LIVE)
    tenant.suspensions.create(suspended_by_id=actor.pk, reason=reason)
    record(actor, Action.TENANT_SUSPENDED, tenant, tenant=tenant.slug, reason=reason)
    people = [*tenant.owners, *User.objects.holding(Permission.CONTROL_TENANTS)]
    notify(people, f"{tenant} is suspended", body=reason, link=tenant.get_absolute_url())


@serial()
def resume(actor: Actor, tenant: Tenant, reason: str) -> None:
    require(actor, Permission.CONTROL_TENANTS)
    tenant.require_outsider(actor, "resume it")
    reason = required(reason, "reason", "Say why the tenant may resume.")
    was_live = tenant.grants.exclude(live_at=None).exists()
    _move(tenant, TenantState.LIVE if was_live else TenantState.VERIFYING, TenantState.SUSPENDED)
    tenant.suspensions.filter(ended_at=None).update(ended_at=timezone.now())
    record(actor, Action.TENANT_RESUMED, tenant, tenant=tenant.slug, reason=reason)
    notify(tenant.owners, f"{tenant} is resumed", body=reason, link=tenant.get_absolute_url())


@serial()
def mark_offboarded(actor: Actor, tenant: Tenant, reason: str) -> None:
    """One step of apps.lifecycle's offboarding, which checks the permission."""
    _move(tenant, TenantState.OFFBOARDED, *(state for state in TenantState if state != TenantState.OFFBOARDED))
    record(actor, Action.TENANT_OFFBOARDED, tenant, tenant=tenant.slug, reason=reason)


def _move(tenant: Tenant, to: TenantState, *sources: TenantState) -> None:
    moved = Tenant.objects.filter(pk=tenant.pk, state__in=sources).update(state=to)
    tenant.refresh_from_db()
    if not moved:
        raise ValidationError(f"{tenant} is {tenant.state}, so nothing was changed.")
    push_config()
