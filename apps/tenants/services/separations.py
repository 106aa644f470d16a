"""Never-share pairs."""

from collections.abc import Sequence

from django.core.exceptions import ValidationError

from apps.accounts.models import User
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import Permission, require
from apps.common.validation import required, save_changes
from apps.tenants.models import Separation, SeparationKind, Tenant
from apps.tenants.services.grants import stop_breaches
from apps.tenants.services.guard import guarded


@serial()
def separate(
    actor: User, *, first: Tenant, second: Tenant, kind: str, reason: str, acknowledgement: str = ""
) -> Separation:
    """Tenants that share now what they may not are in breach. A second call can tighten a pair, never loosen it."""
    require(actor, Permission.SET_POLICY)
    reason = required(reason, "reason", "Say why these tenants are kept apart.")
    if first == second:
        raise ValidationError({"second": "Choose two different tenants."})
    pair = dict(zip(("first", "second"), sorted((first, second), key=lambda tenant: tenant.pk), strict=True))
    existing = Separation.objects.filter(**pair)
    if known := existing.filter(kind__in=[kind, SeparationKind.PROCESS]).first():
        raise ValidationError(f"{known} are kept apart already: {known.get_kind_display().lower()}.")

    def change(affected: Sequence[str]) -> Separation:
        separation = existing.first() or Separation(**pair)
        save_changes(separation, {"kind": kind, "reason": reason})
        _record(actor, Action.SEPARATION_SET, separation, reason=reason, affected=affected)
        return separation

    return guarded(actor, change, acknowledgement)


def require_lifter(actor: User, separation: Separation) -> None:
    require(actor, Permission.SET_POLICY)
    for tenant in (separation.first, separation.second):
        tenant.require_outsider(actor, "lift this separation")


@serial()
def lift(actor: User, separation: Separation, *, reason: str) -> None:
    require_lifter(actor, separation)
    reason = required(reason, "reason", "Say why they need not be kept apart any more.")
    if not Separation.objects.filter(pk=separation.pk).delete()[0]:
        raise ValidationError("This separation has been lifted already.")
    _record(actor, Action.SEPARATION_LIFTED, separation, reason=reason)
    stop_breaches(actor)


def _record(actor: User, action: Action, separation: Separation, **details: object) -> None:
    for tenant in (separation.first, separation.second):
        record(actor, action, separation, tenant=tenant.slug, kind=separation.kind, **details)
