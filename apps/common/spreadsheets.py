"""CSV and XLSX downloads in which what people typed stays text."""

import csv
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from django.http import HttpResponse
from django.utils import timezone

FORMATS = {
    "csv": "text/csv; charset=utf-8",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
_FORMULA_STARTS = ("=", "+", "-", "@")

Rows = Iterable[Sequence[Any]]


def download(name: str, kind: str, rows: Rows) -> HttpResponse:
    response = HttpResponse(content_type=FORMATS[kind])
    response["Content-Disposition"] = f'attachment; filename="{name}.{kind}"'
    (_write_csv if kind == "csv" else _write_xlsx)(response, rows)
    return response


def _write_csv(response: HttpResponse, rows: Rows) -> None:
    # Without the byte order mark Excel guesses a legacy encoding.
    response.write("\ufeff")
    csv.writer(response).writerows([_csv_cell(value) for value in row] for row in rows)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, datetime):
        return timezone.localtime(value).isoformat(timespec="seconds")
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value


def _write_xlsx(response: HttpResponse, rows: Rows) -> None:
    # Imported here because it is slow to load and few requests need it.
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"

    def cell(value: Any) -> Any:
        if isinstance(value, datetime):
            return timezone.make_naive(value)
        if isinstance(value, str):
            text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("", value))
            text.data_type = "s"
            return text
        return value

    for row in rows:
        sheet.append([cell(value) for value in row])
    book.save(response)
