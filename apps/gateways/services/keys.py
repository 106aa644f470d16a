import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.utils import timezone

from apps.accounts.models import User
from apps.accounts.secrets import new_secret
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.errors import Unavailable
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission
from apps.gateways import reconciler
from apps.gateways.models import Key
from apps.jobs.services import push_config
from apps.tenants.models import Tenant, TenantState
from tenancy_gateway.snapshot import key_digest

logger = logging.getLogger(__name__)

MAX_OVERLAP_HOURS = 30 * 24
CONFIRM_SECONDS = 2.0


@dataclass(frozen=True)
class NewKey:
    key: Key
    # Shown once, and stored nowhere.
    secret: str = field(repr=False)


@serial()
def create_key(actor: User, tenant: Tenant, *, name: str, days: int | None = None, **limits: Any) -> NewKey:
    tenant.require_owner(actor)
    if tenant.keys.active().filter(name__iexact=name, replaced_by=None).exists():
        raise ValidationError({"name": f"There is a key called {name} already. Choose another name, or rotate it."})
    tenant.refresh_from_db()
    _check_tighter(tenant, limits)
    new = _issue(actor, tenant, name, days, limits)
    record(actor, Action.KEY_CREATED, new.key, tenant=tenant.slug, expires_at=new.key.expires_at, **limits)
    return new


@serial()
def rotate_key(actor: User, key: Key, *, overlap_hours: int) -> NewKey:
    """The new key has the old one's name and limits. The old one works until the overlap ends."""
    key.refresh_from_db()
    key.tenant.require_owner(actor)
    if key.revoked_at or key.replaced_by:
        raise ValidationError("This key has been revoked or rotated already.")
    if not 0 <= overlap_hours <= MAX_OVERLAP_HOURS:
        raise ValidationError({"overlap_hours": f"Give between 0 and {MAX_OVERLAP_HOURS} hours."})
    new = _issue(actor, key.tenant, key.name, None, key.limits())
    key.replaced_by = new.key
    key.expires_at = min(key.expires_at, timezone.now() + timedelta(hours=overlap_hours))
    key.save()
    record(actor, Action.KEY_ROTATED, key, tenant=key.tenant.slug, new_key=new.key, old_works_until=key.expires_at)
    return new


@serial()
def revoke_key(actor: Actor, key: Key, reason: str = "") -> None:
    key.tenant.require_owner(actor, or_holder_of=Permission.CONTROL_TENANTS)
    if Key.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=timezone.now()):
        record(actor, Action.KEY_REVOKED, key, tenant=key.tenant.slug, reason=reason)
        push_config()
    key.refresh_from_db()


def apply_now() -> bool:
    """Pushes a change without waiting for a free worker, and says whether every replica has it.

    If not, the job that the change enqueued goes on trying.
    """
    try:
        reconciler.read_back(reconciler.push(), seconds=CONFIRM_SECONDS)
    except Unavailable as error:
        logger.warning("A change is not applied yet: %s", error)
        return False
    return True


def _issue(actor: User, tenant: Tenant, name: str, days: int | None, limits: Mapping[str, Any]) -> NewKey:
    if tenant.state != TenantState.LIVE:
        raise ValidationError(f"{tenant} is {tenant.state}. Keys can be made only while it is live.")
    longest = tenant.data_class.max_key_age_days
    if days is not None and not 1 <= days <= longest:
        raise ValidationError({"days": f"A key for {tenant.data_class} data lasts from 1 to {longest} days."})
    secret = new_secret("sk-")
    key = Key(
        tenant=tenant,
        name=name,
        digest=key_digest(secret),
        last_four=secret[-4:],
        created_by=actor,
        expires_at=timezone.now() + timedelta(days=days or longest),
        **limits,
    )
    key.full_clean()
    key.save()
    push_config()
    return NewKey(key, secret)


def _check_tighter(tenant: Tenant, limits: Mapping[str, Any]) -> None:
    too_high = {
        name: f"The tenant's own limit is {ceiling:,}. A key's can only be tighter."
        for name, limit in limits.items()
        if limit is not None and (ceiling := getattr(tenant, name)) is not None and limit > ceiling
    }
    if too_high:
        raise ValidationError(too_high)
