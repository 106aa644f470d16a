"""The billing settings, and what each pool costs and how it is charged."""

from datetime import date
from decimal import Decimal

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.db.models import F, Q
from django.utils import timezone

from apps.catalog.models import Pool
from apps.chargeback.allocation import DAY, USUAL_WEIGHTS, DatedCost
from apps.chargeback.choices import Basis, Category, Idle, Method
from apps.common.validation import EARLIEST_DAY, plausible_day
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


# What a pool costs and how it is charged, each with its dates.


class PoolCost(models.Model):
    EDITABLE = ("name", "category", "basis", "amount", "accelerators", "months", "starts_on", "ends_on")

    pool = models.ForeignKey(Pool, models.PROTECT, related_name="costs")
    name = models.CharField(
        max_length=100, help_text="When a price changes, end the old cost and add one of the same name."
    )
    category = models.CharField(max_length=20, choices=Category)
    basis = models.CharField("how it is paid", max_length=10, choices=Basis)
    amount = models.DecimalField(
        max_digits=16,
        decimal_places=4,
        validators=[MinValueValidator(Decimal(0), "A cost cannot be negative. To give money back, make a credit.")],
        help_text="For one accelerator's hour, for a month, or in all.",
    )
    accelerators = models.PositiveSmallIntegerField(
        "number of accelerators",
        null=True,
        blank=True,
        validators=[MinValueValidator(1)],
        help_text="Only for a cost by the hour.",
    )
    months = models.PositiveSmallIntegerField(
        "months to spread it over",
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(120)],
        help_text="Only for a one-time cost. The month of its first day is the first.",
    )
    starts_on = models.DateField("first day", validators=[plausible_day])
    ends_on = models.DateField(
        "last day",
        null=True,
        blank=True,
        validators=[plausible_day],
        help_text="Leave it empty while the cost goes on.",
    )

    class Meta:
        ordering = ["name", "starts_on", "pk"]
        constraints = [
            models.CheckConstraint(name="cost_is_not_negative", condition=Q(amount__gte=0)),
            models.CheckConstraint(name="cost_ends_after_it_starts", condition=Q(ends_on__gte=F("starts_on"))),
        ]

    def __str__(self) -> str:
        return f"{self.name} of {self.pool}"

    def clean(self) -> None:
        errors = {}
        if (self.basis == Basis.HOURLY) != (self.accelerators is not None):
            errors["accelerators"] = "Give the number of accelerators for a cost by the hour, and for no other."
        if self.one_time != (self.months is not None):
            errors["months"] = "Give the number of months for a one-time cost, and for no other."
        if self.one_time and self.ends_on:
            errors["ends_on"] = "A one-time cost ends with its last month, so leave this empty."
        elif self.starts_on and self.ends_on and self.ends_on < self.starts_on:
            errors["ends_on"] = "The last day cannot be before the first."
        if errors:
            raise ValidationError(errors)

    @property
    def one_time(self) -> bool:
        return self.basis == Basis.ONE_TIME

    @property
    def last_day(self) -> date | None:
        if self.months is None:
            return self.ends_on
        years, month = divmod(self.starts_on.month - 1 + self.months, 12)
        return date(self.starts_on.year + years, month + 1, 1) - DAY

    def as_fact(self) -> DatedCost:
        return DatedCost(
            name=self.name,
            category=Category(self.category),
            basis=Basis(self.basis),
            amount=self.amount,
            starts_on=self.starts_on,
            ends_on=self.last_day,
            accelerators=self.accelerators or 1,
            months=self.months or 1,
        )


def _weight(label: str, default: Decimal) -> models.DecimalField:
    return models.DecimalField(
        f"weight of {label}", max_digits=7, decimal_places=3, default=default, validators=[MinValueValidator(0)]
    )


class PoolMethod(models.Model):
    """How a pool is charged, until the next one starts."""

    EDITABLE = ("method", "idle", "capacity", "input_weight", "cached_weight", "output_weight", "tenant")

    pool = models.ForeignKey(Pool, models.PROTECT, related_name="methods")
    starts_on = models.DateField("from", validators=[plausible_day])
    method = models.CharField(max_length=15, choices=Method)
    idle = models.CharField("idle capacity is", max_length=10, choices=Idle, default=Idle.KEPT)
    capacity = models.DecimalField(
        "capacity, in millions of weighted tokens an hour",
        max_digits=12,
        decimal_places=3,
        null=True,
        blank=True,
        validators=[MinValueValidator(Decimal("0.001"))],
        help_text="What the pool can serve, averaged over all hours. Whatever of it goes unused is idle.",
    )
    input_weight = _weight("an input token", USUAL_WEIGHTS[0])
    cached_weight = _weight("a cached input token", USUAL_WEIGHTS[1])
    output_weight = _weight("an output token", USUAL_WEIGHTS[2])
    # None follows the grants.
    tenant = models.ForeignKey(Tenant, models.PROTECT, null=True, blank=True, related_name="+")

    class Meta:
        ordering = ["-starts_on"]
        constraints = [models.UniqueConstraint(name="one_method_a_day", fields=["pool", "starts_on"])]

    def __str__(self) -> str:
        return f"Method of {self.pool} from {self.starts_on}"

    def clean(self) -> None:
        if self.method == Method.COST_RECOVERY and self.capacity is None:
            raise ValidationError({"capacity": "Cost recovery needs the capacity, to tell how much stood idle."})
        if self.method == Method.COST_RECOVERY and not any(self.weights):
            raise ValidationError({"input_weight": "At least one weight must be above zero."})
        if self.tenant_id and self.method != Method.DEDICATED:
            raise ValidationError({"tenant": "Only a dedicated pool has a tenant."})

    @property
    def weights(self) -> tuple[Decimal, Decimal, Decimal]:
        return self.input_weight, self.cached_weight, self.output_weight

    @property
    def from_the_start(self) -> bool:
        return self.starts_on == EARLIEST_DAY
