"""One balanced journal entry for a month."""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from django.core.exceptions import ValidationError

from apps.chargeback.books import Book

HEADER = (
    *("Journal", "Date", "Account", "Cost centre", "Debit", "Credit", "Currency", "Description", "Tenant"),
    *("Statement", "Status"),
)


def rows(book: Book) -> list[tuple[Any, ...]]:
    """Debits each statement by cost centre and what is unallocated, and credits the pools' costs."""
    month = book.month
    if month.showback:
        raise ValidationError(f"{month} is showback only, so there is nothing to book.")
    status = "issued" if month.issued else "draft"
    found: list[tuple[Any, ...]] = [HEADER]
    for account, cost_centre, amount, *about in _postings(book):
        if amount:
            sides = (amount, None) if amount > 0 else (None, -amount)
            entry = (f"Chargeback {month.name}", month.last_day, account, cost_centre)
            found.append((*entry, *sides, month.currency, *about, status))
    return found


def _postings(book: Book) -> Iterator[tuple[str, str, Decimal, str, str, str]]:
    """A positive amount is a debit."""
    month = book.month
    for statement in book.statements:
        amounts: dict[tuple[str, bool], Decimal] = defaultdict(Decimal)
        for line in statement.rows:
            amounts[line.cost_centre, line.is_adjustment] += line.amount
        for (cost_centre, is_adjustment), amount in amounts.items():
            text = f"{'Adjustments' if is_adjustment else 'Inference'}, {statement.tenant_name}, {month}"
            yield statement.account, cost_centre, amount, text, statement.tenant.slug, statement.number
    for each in sorted(book.pool_lines, key=lambda each: each.is_cost):
        account, sign = (month.clearing_account, -1) if each.is_cost else (month.unallocated_account, 1)
        text = ", ".join(filter(None, (each.label, each.pool_name, f"{each.for_month:%B %Y}")))
        yield account, month.platform_cost_centre, sign * each.amount, text, "", ""
