from django.core.validators import RegexValidator
from django.db import models
from django.utils import timezone

from apps.common.validation import plausible_day
from apps.tenants.models import Tenant


def _account(label: str, default: str, help_text: str) -> models.CharField:
    return models.CharField(label, max_length=50, default=default, help_text=help_text)


class BillingBasis(models.Model):
    """One row, which says what every amount and every day means. Each process reads it into its settings at start."""

    currency = models.CharField(
        max_length=3, validators=[RegexValidator(r"^[A-Z]{3}\Z", "Give an ISO 4217 code in capitals, such as EUR.")]
    )
    time_zone = models.CharField(max_length=100)

    class Meta:
        constraints = [models.CheckConstraint(name="one_billing_basis", condition=models.Q(id=1))]

    def __str__(self) -> str:
        return "Currency and billing time zone"


class BillingSettings(models.Model):
    """One row. A month copies what it needs from it when it is closed."""

    EDITABLE = (
        *("starts_on", "issuer", "issuer_details", "number_prefix", "expense_account", "receivable_account"),
        *("clearing_account", "unallocated_account", "platform_cost_centre"),
    )

    starts_on = models.DateField(
        "first day of billing",
        null=True,
        blank=True,
        validators=[plausible_day],
        help_text="Costs and use before this day are on no statement.",
    )
    issuer = models.CharField("who issues the statements", max_length=100, default="Platform team")
    issuer_details = models.TextField(
        "address and contact", max_length=500, blank=True, help_text="Printed on each statement."
    )
    number_prefix = models.CharField(
        "statement numbers start with",
        max_length=10,
        default="ST",
        validators=[RegexValidator(r"^[A-Z0-9]+\Z", "Use capital letters and digits.")],
    )
    expense_account = _account("account for internal teams", "6500", "The journal debits it with their statements.")
    receivable_account = _account("account for external customers", "1200", "Debited with their statements.")
    clearing_account = _account("account that holds the pools' costs", "6590", "Credited with the month's costs.")
    unallocated_account = _account("account for what is unallocated", "6595", "Debited with what no tenant pays.")
    platform_cost_centre = models.CharField(
        "the platform's cost centre", max_length=50, blank=True, help_text="For those last two accounts."
    )

    class Meta:
        constraints = [models.CheckConstraint(name="one_billing_settings", condition=models.Q(id=1))]

    def __str__(self) -> str:
        return "Billing settings"

    @classmethod
    def load(cls) -> "BillingSettings":
        return cls.objects.first() or cls(pk=1)


class BillingDetails(models.Model):
    tenant = models.OneToOneField(Tenant, models.PROTECT, related_name="billing")
    contact = models.EmailField(
        "billing contact's e-mail address",
        blank=True,
        help_text="Gets each statement as a PDF, as the owners do, and needs no account.",
    )
    reference = models.CharField(
        "reference on statements", max_length=100, blank=True, help_text="Such as a purchase order's number."
    )
    account = models.CharField(
        "ledger account", max_length=50, blank=True, help_text="In place of the one in the billing settings."
    )

    def __str__(self) -> str:
        return f"Billing details of {self.tenant}"

    @classmethod
    def of(cls, tenant: Tenant) -> "BillingDetails":
        return cls.objects.filter(tenant=tenant).first() or cls(tenant=tenant)


class Epoch(models.Model):
    """A series of statement numbers after the first. The highest is in use."""

    number = models.PositiveBigIntegerField(unique=True)
    reason = models.TextField()
    started_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"Numbering epoch {self.number}"
