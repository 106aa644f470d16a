from django.conf import settings
from django.db import models
from django.utils import timezone

from apps.chargeback.models.fields import ExactField
from apps.chargeback.models.statements import Statement
from apps.tenants.models import Tenant


class AdjustmentQuerySet(models.QuerySet["Adjustment"]):
    def waiting(self) -> "AdjustmentQuerySet":
        return self.filter(line=None)


class Adjustment(models.Model):
    """A credit or a correction that finance decided on. It waits until a month is closed with it as a line."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="adjustments")
    corrects = models.ForeignKey(Statement, models.PROTECT, null=True, blank=True, related_name="+")
    # Negative for a credit.
    amount = ExactField()
    reason = models.TextField(max_length=500)
    made_by = models.TextField()
    made_at = models.DateTimeField(default=timezone.now)

    objects = AdjustmentQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]
        constraints = [models.CheckConstraint(name="adjustment_is_not_zero", condition=~models.Q(amount=0))]

    def __str__(self) -> str:
        return f"{'Credit' if self.amount < 0 else 'Correction'} for {self.tenant}"

    @property
    def landed_on(self) -> Statement | None:
        return self.line.statement if hasattr(self, "line") else None

    @property
    def currency(self) -> str:
        return statement.currency if (statement := self.landed_on) else settings.CURRENCY
