from decimal import Decimal

from django.conf import settings
from django.core.exceptions import ValidationError

from apps.audit.actions import Action
from apps.audit.services import record
from apps.chargeback.models import Adjustment, Statement
from apps.chargeback.money import rounded, unit_of
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.common.validation import required
from apps.tenants.models import Tenant


@serial()
def adjust(
    actor: Actor, tenant: Tenant, *, amount: Decimal, reason: str, corrects: Statement | None = None
) -> Adjustment:
    """A negative amount is a credit. It lands on the tenant's statement for the next open month."""
    require(actor, Permission.MANAGE_BILLING)
    if amount < 0:
        tenant.require_outsider(actor, "credit it")
    reason = required(reason, "reason", "Say what it is for. The tenant reads this on its statement.")
    unit = unit_of(settings.CURRENCY)
    if not amount or amount % unit:
        raise ValidationError({"amount": f"Give an amount other than zero, in steps of {unit} {settings.CURRENCY}."})
    if corrects and (corrects.tenant_id != tenant.pk or not corrects.number):
        raise ValidationError({"corrects": f"That is not a statement that was issued to {tenant}."})
    if corrects and corrects.month.showback:
        raise ValidationError({"corrects": f"{corrects} is showback, so nothing of it was charged."})
    amount = rounded(amount, unit)
    adjustment = Adjustment(tenant=tenant, corrects=corrects, amount=amount, reason=reason, made_by=str(actor))
    adjustment.full_clean()
    adjustment.save()
    details = {"amount": amount, "reason": reason, "corrects": corrects}
    record(actor, Action.ADJUSTMENT_MADE, adjustment, tenant=tenant.slug, **details)
    return adjustment


@serial()
def withdraw(actor: Actor, adjustment: Adjustment) -> None:
    require(actor, Permission.MANAGE_BILLING)
    if not (waiting := Adjustment.objects.waiting().filter(pk=adjustment.pk).first()):
        raise ValidationError("It is no longer waiting. To undo one that is on a statement, make the opposite one.")
    record(actor, Action.ADJUSTMENT_WITHDRAWN, waiting, tenant=waiting.tenant.slug, amount=waiting.amount)
    waiting.delete()
