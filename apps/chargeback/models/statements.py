"""A statement holds its own copy of every name, rate and quantity, so nothing that happens later can alter it."""

from datetime import date
from decimal import Decimal
from functools import cached_property

from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from apps.chargeback.kinds import TOKEN_KINDS, LineKind, Method
from apps.chargeback.models.fields import ExactField
from apps.chargeback.models.months import Month
from apps.tenants.models import Tenant


class Statement(models.Model):
    month = models.ForeignKey(Month, models.PROTECT, related_name="statements")
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="statements")
    # Given when it is issued, so that reopening a month leaves no gap.
    number = models.TextField(blank=True)
    epoch = models.PositiveBigIntegerField(null=True, blank=True)
    sequence = models.PositiveIntegerField(null=True, blank=True)
    tenant_name = models.TextField()
    reference = models.TextField(blank=True)
    account = models.TextField()
    # With the month's top-ups.
    budget = ExactField(null=True, blank=True)
    total = ExactField()

    class Meta:
        ordering = ["tenant_name", "pk"]
        constraints = [
            models.UniqueConstraint(name="one_statement_a_month", fields=["month", "tenant"]),
            models.UniqueConstraint(name="one_statement_a_place", fields=["epoch", "sequence"]),
            models.UniqueConstraint(name="one_statement_a_number", fields=["number"], condition=~Q(number="")),
        ]

    def __str__(self) -> str:
        return f"Statement {self.number}" if self.number else f"Estimate for {self.month}"

    def get_absolute_url(self) -> str:
        return reverse("statement", args=[self.tenant.slug, self.month.first_day])

    @cached_property
    def rows(self) -> list["Line"]:
        """Its lines. An estimate is not stored, and is given them."""
        return list(self.lines.all())

    @property
    def charges(self) -> list["Line"]:
        return [line for line in self.rows if not line.is_adjustment]

    @property
    def adjustments(self) -> list["Line"]:
        return [line for line in self.rows if line.is_adjustment]

    @property
    def adjusted(self) -> Decimal | None:
        return sum((line.amount for line in self.adjustments), Decimal(0)) if self.adjustments else None

    @property
    def currency(self) -> str:
        return self.month.currency

    @property
    def cost_centres(self) -> list[str]:
        return sorted({line.cost_centre for line in self.rows if line.cost_centre})


class Line(models.Model):
    """A `Charge`, or an adjustment."""

    statement = models.ForeignKey(Statement, models.CASCADE, related_name="lines")
    # The month that it is about: the statement's, or an earlier one that it corrects.
    for_month = models.DateField(db_index=True)
    # The number of the statement that it corrects, if there was one.
    corrects = models.TextField(blank=True)
    adjustment = models.OneToOneField("Adjustment", models.PROTECT, null=True, blank=True, related_name="line")
    kind = models.CharField(max_length=10, choices=LineKind)
    method = models.CharField(max_length=15, choices=Method, blank=True)
    cost_centre = models.TextField(blank=True)
    pool = models.TextField(blank=True)
    pool_name = models.TextField(blank=True)
    model = models.TextField(blank=True)
    note = models.TextField(blank=True)
    first_day = models.DateField()
    last_day = models.DateField()
    # Quantities by ISO date, as text. Adjustments have none.
    daily = models.JSONField(default=dict, blank=True)
    quantity = ExactField(default=0)
    price = ExactField(null=True, blank=True)
    at_rates = ExactField(default=0)
    idle = ExactField(default=0)
    amount = ExactField()

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        if self.kind == LineKind.MANUAL:
            return "Credit" if self.amount < 0 else "Correction"
        return self.get_kind_display()

    @property
    def is_adjustment(self) -> bool:
        return self.kind == LineKind.MANUAL or self.for_month != self.statement.month.first_day

    @property
    def is_tokens(self) -> bool:
        return self.kind in TOKEN_KINDS

    @property
    def unit(self) -> str:
        if self.is_tokens:
            return "tokens"
        return {LineKind.TRUE_UP.value: "weighted tokens", LineKind.DEDICATED.value: "days"}.get(self.kind, "")

    @property
    def days(self) -> list[tuple[date, Decimal]]:
        return sorted((date.fromisoformat(day), Decimal(quantity)) for day, quantity in self.daily.items())

    @property
    def explanation(self) -> str:
        if self.is_adjustment:
            return self.note
        if self.kind == LineKind.TRUE_UP:
            return f"The use at this effective rate, less the provisional lines. {self.note}"
        if not self.is_tokens:
            return ""
        if self.method == Method.DEDICATED:
            return "Included in the dedicated pool."
        if self.price is None:
            return "No rate covers these days."
        return "Provisional." if self.method == Method.COST_RECOVERY else ""


class Delivery(models.Model):
    """An issued statement was handed to the outbox. Apart from the statement, which cannot change."""

    statement = models.ForeignKey(Statement, models.PROTECT, related_name="deliveries")
    # The job that did it, so that a job that resumes sends nothing twice.
    job = models.PositiveBigIntegerField()
    # Empty if there is no mail server, and the owners were told in the portal only.
    addresses = models.JSONField(default=list, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(name="one_delivery_a_job", fields=["statement", "job"])]

    def __str__(self) -> str:
        return f"Delivery of {self.statement}"
