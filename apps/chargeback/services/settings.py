from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError

from apps.audit.actions import Action
from apps.audit.services import record
from apps.chargeback.models import BillingBasis, BillingDetails, BillingSettings, Month
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, System, require
from apps.common.validation import required, save_changes
from apps.tenants.models import Tenant
from apps.usage import clock
from apps.usage import forms as usage_forms
from apps.usage.models import HourlyFleetUsage
from tenancy_gateway.environment import PREFIX, SettingError


@serial()
def store_basis(*, currency_given: bool = False, zone_given: bool = False) -> None:
    """At the first start, or the first after an upgrade from a release that kept it in variables alone."""
    if not BillingBasis.objects.exists():
        _refuse_wrong_defaults(currency_given, zone_given)
    mine = {"currency": settings.CURRENCY, "time_zone": settings.TIME_ZONE}
    BillingBasis.objects.get_or_create(pk=1, defaults=mine)
    if not BillingBasis.objects.filter(**mine).exists():
        raise SettingError("Another start has just stored another currency or billing time zone. Run this again.")


def _refuse_wrong_defaults(currency_given: bool, zone_given: bool) -> None:
    """Whoever upgrades may be in a shell that lacks the variables with which the installation ran."""
    month = Month.objects.settled().order_by("first_day").last()
    if month and month.currency != settings.CURRENCY and not currency_given:
        raise SettingError(
            f"{month} was billed in {month.currency}. Set {PREFIX}CURRENCY for this start, which stores it."
        )
    latest = HourlyFleetUsage.objects.order_by("-hour").values_list("hour", "day").distinct()[: 7 * 24]
    if not zone_given and any((clock.floor_hour(hour), clock.day_of(hour)) != (hour, day) for hour, day in latest):
        raise SettingError(
            f"Usage was not counted by the days of {settings.TIME_ZONE}. "
            f"Set {PREFIX}BILLING_TIME_ZONE for this start, which stores it."
        )


@serial()
def change_basis(actor: System, reason: str, **values: str) -> BillingBasis:
    """For whoever holds the installation, since it takes a restart."""
    reason = required(reason, "reason", "Say why.")
    if not (basis := BillingBasis.objects.first()):
        raise ValidationError("Nothing is stored yet. Set the variables, and the next start stores them.")
    if "time_zone" in values and values["time_zone"] not in usage_forms.zone_names():
        raise ValidationError({"time_zone": "Name a time zone, such as Europe/Berlin."})
    if changes := save_changes(basis, values):
        record(actor, Action.BILLING_SETTINGS_CHANGED, basis, changes=changes, reason=reason)
    return basis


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
