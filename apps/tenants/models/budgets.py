from datetime import date
from decimal import Decimal

from django.core.validators import MinValueValidator
from django.db import models
from django.utils import timezone

from apps.tenants.models.tenants import Tenant


class TopUpQuerySet(models.QuerySet["TopUp"]):
    def this_month(self) -> dict[str, Decimal]:
        return self.in_month(timezone.localdate())

    def in_month(self, day: date) -> dict[str, Decimal]:
        """Totals by tenant slug."""
        rows = self.filter(month=day.replace(day=1)).values_list("tenant__slug")
        return dict(rows.annotate(total=models.Sum("amount")))


class TopUp(models.Model):
    """Extra budget for one month."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="top_ups")
    # Its first day.
    month = models.DateField()
    amount = models.DecimalField(max_digits=12, decimal_places=2, validators=[MinValueValidator(Decimal("0.01"))])
    reason = models.TextField(max_length=2000)

    objects = TopUpQuerySet.as_manager()

    def __str__(self) -> str:
        return f"Top-up for {self.tenant}"
