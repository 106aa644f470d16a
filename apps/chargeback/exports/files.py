"""Every export as a named file, for pages, the API, commands and e-mail alike."""

from codecs import BOM_UTF8
from collections.abc import Callable
from dataclasses import dataclass

from django.http import HttpResponse
from django.utils.http import content_disposition_header

from apps.chargeback.books import Book
from apps.chargeback.exports import focus, journal
from apps.chargeback.models import Statement
from apps.common import spreadsheets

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
    return _csv(_name(book, "journal", "csv"), journal.rows(book))


def focus_file(book: Book) -> File:
    return _csv(_name(book, "focus", "csv"), focus.rows(book))


def _csv(name: str, rows: spreadsheets.Rows) -> File:
    # Programs read these, and would take a byte order mark for part of the first column's name.
    content = spreadsheets.download(name, "csv", rows).content.removeprefix(BOM_UTF8)
    return File(name, spreadsheets.FORMATS["csv"], content)


def _name(book: Book, what: str, ending: str) -> str:
    return f"{what}-{book.month.name}{'' if book.month.issued else '-draft'}.{ending}"


MONTH_FILES: dict[str, Callable[[Book], File]] = {"xlsx": workbook_file, "journal": journal_file, "focus": focus_file}
