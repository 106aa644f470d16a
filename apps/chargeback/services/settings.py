from typing import Any

from django.core.exceptions import ValidationError

from apps.audit.actions import Action
from apps.audit.services import record
from apps.chargeback.models import BillingDetails, BillingSettings, Month
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.common.validation import save_changes
from apps.tenants.models import Tenant


@serial()
def change_settings(actor: Actor, **values: Any) -> BillingSettings:
    require(actor, Permission.MANAGE_BILLING)
    chosen = BillingSettings.load()
    moves_start = values.get("starts_on", chosen.starts_on) != chosen.starts_on
    if moves_start and (month := Month.objects.settled().first()):
        raise ValidationError({"starts_on": f"{month} is {month.state}, so the first day of billing cannot change."})
    if changes := save_changes(chosen, values):
        record(actor, Action.BILLING_SETTINGS_CHANGED, chosen, changes=changes)
    return chosen


@serial()
def set_details(actor: Actor, tenant: Tenant, **values: Any) -> BillingDetails:
    """An owner chooses the contact and the reference. The ledger account is finance's."""
    tenant.require_owner(actor, or_holder_of=Permission.MANAGE_BILLING)
    details = BillingDetails.of(tenant)
    if values.get("account", details.account) != details.account:
        require(actor, Permission.MANAGE_BILLING)
    if changes := save_changes(details, values):
        record(actor, Action.BILLING_CONTACT_SET, tenant, tenant=tenant.slug, changes=changes)
    return details
