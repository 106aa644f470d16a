"""Each month's three totals, for lists and the trend."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from django.db.models import Sum

from apps.chargeback.kinds import COST_KINDS
from apps.chargeback.models import Month, PoolLine


@dataclass(frozen=True)
class MonthTotals:
    month: Month
    pool_cost: Decimal | None = None
    unallocated: Decimal | None = None

    @property
    def charged(self) -> Decimal | None:
        return None if self.pool_cost is None or self.unallocated is None else self.pool_cost - self.unallocated


def settled_totals(months: Sequence[Month]) -> list[MonthTotals]:
    """An open month's are left empty."""
    costs = dict(PoolLine.objects.filter(kind__in=COST_KINDS).values_list("month").annotate(Sum("amount")))
    rest = dict(PoolLine.objects.exclude(kind__in=COST_KINDS).values_list("month").annotate(Sum("amount")))
    return [
        MonthTotals(month)
        if month.is_open
        else MonthTotals(month, costs.get(month.pk, 0 * month.unit), rest.get(month.pk, 0 * month.unit))
        for month in months
    ]
