"""The months, and each one's statements, pool lines and totals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cached_property

from django.conf import settings
from django.db.models import Sum

from apps.chargeback.choices import COST_KINDS
from apps.chargeback.models import BillingSettings, Line, Month, PoolLine, Statement
from apps.chargeback.money import total
from apps.usage import clock

# A month's statements and pool lines. Pages and exports read the same shape whether it is stored or a draft.


@dataclass
class Book:
    month: Month
    statements: list[Statement]
    pool_lines: list[PoolLine]

    @classmethod
    def stored(cls, month: Month) -> "Book":
        statements = month.statements.select_related("tenant").prefetch_related("lines")
        return cls(month, list(statements), list(month.pool_lines.all()))

    @cached_property
    def lines(self) -> list[Line]:
        return [line for statement in self.statements for line in statement.rows]

    @property
    def pool_cost(self) -> Decimal:
        """With corrections to the costs of earlier months."""
        return total((line.amount for line in self.pool_lines if line.is_cost), self.month.unit)

    @property
    def unallocated(self) -> Decimal:
        return total((line.amount for line in self.pool_lines if not line.is_cost), self.month.unit)

    @property
    def charged(self) -> Decimal:
        return total((statement.total for statement in self.statements), self.month.unit)


# Which months there are, and which one is next.


def _first_days(start: date, end: date) -> Iterator[date]:
    first = start.replace(day=1)
    while first <= end:
        yield first
        first = clock.month_days(first)[1]


def billing_months() -> list[Month]:
    """From the start of billing to this month, the earliest first. Before billing starts, this month alone."""
    today = clock.today()
    stored = {month.first_day: month for month in Month.objects.all()}
    start = min(BillingSettings.load().starts_on or today, today)
    return [stored.get(day) or Month(first_day=day, currency=settings.CURRENCY) for day in _first_days(start, today)]


def takes_adjustments(month: Month) -> bool:
    """They land in the first open month that will be booked."""
    first = next((each for each in billing_months() if each.is_open and not each.showback), None)
    return first is not None and first.first_day == month.first_day and not why_not_billed(month)


def why_not_billed(month: Month) -> str:
    """Why none of its days counts so far, or nothing."""
    starts_on = BillingSettings.load().starts_on
    if starts_on and month.last_day < starts_on:
        return f"Billing starts on {starts_on:%-d %B %Y}, after {month}."
    return f"{month} has not begun." if month.first_day > clock.today() else ""


def objection_to_closing(month: Month) -> str:
    """Why it cannot be closed, or nothing."""
    if not month.is_open:
        return f"{month} is already {month.state}. What has changed since becomes an adjustment in the next open month."
    if BillingSettings.load().starts_on is None:
        return "Billing has not started. Set its first day in the billing settings."
    if reason := why_not_billed(month):
        return reason
    if not month.ended:
        return f"{month} has not ended yet."
    if earlier := next((m for m in billing_months() if m.first_day < month.first_day and not m.issued), None):
        return f"Months are settled in order. {'Close' if earlier.is_open else 'Issue'} {earlier} first."
    return ""


def objection_to_issuing(month: Month) -> str:
    """Why it can be neither issued nor reopened, or nothing."""
    if month.issued:
        return f"{month} is already issued, and cannot change. Make an adjustment instead."
    return f"{month} is not closed." if month.is_open else ""


# Each month's three totals, for lists and the trend.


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
