from datetime import date
from decimal import Decimal

from django.conf import settings
from django.db import models
from django.urls import reverse

from apps.chargeback.kinds import COST_KINDS, Category, PoolLineKind
from apps.chargeback.models.fields import ExactField
from apps.chargeback.money import unit_of
from apps.usage import clock


class MonthState(models.TextChoices):
    OPEN = "open"
    CLOSED = "closed"
    ISSUED = "issued"


class MonthQuerySet(models.QuerySet["Month"]):
    def of(self, day: date) -> "Month":
        """An open month needs no row."""
        first = day.replace(day=1)
        return self.filter(first_day=first).first() or Month(first_day=first, currency=settings.CURRENCY)

    def settled(self) -> "MonthQuerySet":
        return self.exclude(state=MonthState.OPEN)


class Month(models.Model):
    """Once it is issued, triggers refuse any change to it, to its pool lines and to its statements."""

    first_day = models.DateField(unique=True)
    state = models.CharField(max_length=10, choices=MonthState, default=MonthState.OPEN)
    showback = models.BooleanField(default=False)
    closed_at = models.DateTimeField(null=True, blank=True)
    closed_by = models.TextField(blank=True)
    issued_at = models.DateTimeField(null=True, blank=True)
    issued_by = models.TextField(blank=True)
    # What was accepted in closing it.
    warnings = models.JSONField(default=list, blank=True)

    # Copies, as they were when it was closed.
    billed_from = models.DateField(null=True, blank=True)
    currency = models.CharField(max_length=10)
    time_zone = models.TextField(blank=True)
    issuer = models.TextField(blank=True)
    issuer_details = models.TextField(blank=True)
    clearing_account = models.TextField(blank=True)
    unallocated_account = models.TextField(blank=True)
    platform_cost_centre = models.TextField(blank=True)
    # The methods that each pool had, by its slug.
    methods = models.JSONField(default=dict, blank=True)
    # By month: a digest of the facts that this close has settled. While it holds, that month needs no second look.
    digests = models.JSONField(default=dict, blank=True)

    objects = MonthQuerySet.as_manager()

    class Meta:
        ordering = ["first_day"]

    def __str__(self) -> str:
        return f"{self.first_day:%B %Y}"

    def get_absolute_url(self) -> str:
        return reverse("billing-month", args=[self.first_day])

    @property
    def name(self) -> str:
        return f"{self.first_day:%Y-%m}"

    @property
    def last_day(self) -> date:
        return clock.month_days(self.first_day)[1] - clock.DAY

    @property
    def unit(self) -> Decimal:
        return unit_of(self.currency)

    @property
    def is_open(self) -> bool:
        return self.state == MonthState.OPEN

    @property
    def issued(self) -> bool:
        return self.state == MonthState.ISSUED

    @property
    def ended(self) -> bool:
        return self.last_day < clock.today()

    @property
    def status(self) -> str:
        return "running" if self.is_open and not self.ended else self.state

    @property
    def mode(self) -> str:
        return "showback" if self.showback else "chargeback"


class PoolLine(models.Model):
    """One of a pool's costs in a month, or a part of them that is on no statement."""

    month = models.ForeignKey(Month, models.PROTECT, related_name="pool_lines")
    # The month that it is about: its own, or an earlier one that it corrects.
    for_month = models.DateField(db_index=True)
    pool = models.TextField(blank=True)
    pool_name = models.TextField(blank=True)
    kind = models.CharField(max_length=15, choices=PoolLineKind)
    name = models.TextField(blank=True)
    category = models.CharField(max_length=20, choices=Category, blank=True)
    amount = ExactField()

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.name or self.get_kind_display()

    @property
    def is_cost(self) -> bool:
        return self.kind in COST_KINDS

    @property
    def is_adjustment(self) -> bool:
        return self.kind == PoolLineKind.MANUAL or self.for_month != self.month.first_day

    @property
    def label(self) -> str:
        if self.kind == PoolLineKind.SHORTFALL:
            return "Shortfall at rates" if self.amount > 0 else "Surplus at rates"
        return str(self)
