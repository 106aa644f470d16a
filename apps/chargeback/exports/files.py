"""Every export as a named file, for pages, the API, commands and e-mail alike."""

from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.core.exceptions import ValidationError
from django.http import HttpResponse
from django.utils.http import content_disposition_header

from apps.chargeback.books import Book
from apps.chargeback.exports import focus
from apps.chargeback.models import Statement
from apps.common import spreadsheets

# One balanced journal entry for a month.


HEADER = (
    *("Journal", "Date", "Account", "Cost centre", "Debit", "Credit", "Currency", "Description", "Tenant"),
    *("Statement", "Status"),
)


def journal_rows(book: Book) -> list[tuple[Any, ...]]:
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


# Files


PDF = "application/pdf"


@dataclass(frozen=True)
class File:
    name: str
    content_type: str
    content: bytes

    def response(self) -> HttpResponse:
        headers = {"Content-Disposition": content_disposition_header(True, self.name)}
        return HttpResponse(self.content, content_type=self.content_type, headers=headers)


def statement_file(statement: Statement) -> File:
    from apps.chargeback.exports import pdf

    name = statement.number or f"estimate-{statement.tenant.slug}-{statement.month.name}"
    return File(f"{name}.pdf", PDF, pdf.render(statement))


def workbook_file(book: Book) -> File:
    from apps.chargeback.exports import workbook

    return File(_name(book, "chargeback", "xlsx"), spreadsheets.FORMATS["xlsx"], workbook.render(book))


def journal_file(book: Book) -> File:
    return _csv(_name(book, "journal", "csv"), journal_rows(book))


def focus_file(book: Book) -> File:
    return _csv(_name(book, "focus", "csv"), focus.rows(book))


def _csv(name: str, rows: spreadsheets.Rows) -> File:
    # Programs read these, and would take a byte order mark for part of the first column's name.
    content = spreadsheets.download(name, "csv", rows).content.removeprefix(BOM_UTF8)
    return File(name, spreadsheets.FORMATS["csv"], content)


def _name(book: Book, what: str, ending: str) -> str:
    return f"{what}-{book.month.name}{'' if book.month.issued else '-draft'}.{ending}"


MONTH_FILES: dict[str, Callable[[Book], File]] = {"xlsx": workbook_file, "journal": journal_file, "focus": focus_file}
