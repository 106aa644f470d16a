"""XLSX. Sheets are read lazily, so a large one that is not the table costs little."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from itertools import islice
from typing import Any

from apps.approvals.importing.reading.grid import (
    MAX_CELLS,
    MAX_UNPACKED_BYTES,
    NOT_A_TABLE,
    Cell,
    Row,
    Sheet,
    Unreadable,
    tidy,
)

# The last row that a sheet can have.
LAST_ROW = 1_048_576

_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})([0-9]{1,7}):[A-Z]{1,3}([0-9]{1,7})"')
_UNCALCULATED = "This formula has no saved result. Open the file in a spreadsheet program, and save it again."


def sheets(content: bytes) -> list[Sheet]:
    """The visible ones."""
    # Imported here because it is slow to load and few requests need it.
    from openpyxl import load_workbook

    with _damage_reported():
        _check_archive(content)
        # Only the second shows the difference between an empty cell and a formula that was never worked out.
        values, formulas = (
            load_workbook(io.BytesIO(content), read_only=True, data_only=data_only, keep_links=False)
            for data_only in (True, False)
        )
        pairs = zip(values.worksheets, formulas.worksheets, strict=True)
        return [Sheet(_rows(one, other), one.title) for one, other in pairs if one.sheet_state == "visible"]


def _check_archive(content: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = archive.namelist()
        if "content.xml" in names:
            raise Unreadable("This is an OpenDocument file (.ods). Save it as XLSX or CSV.")
        if "xl/workbook.xml" not in names:
            raise Unreadable(NOT_A_TABLE)
        # zipfile never unpacks more than the size that is declared, so a false one gains nothing.
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            limit = f"{MAX_UNPACKED_BYTES / 1e6:.0f} MB"
            raise Unreadable(f"The workbook unpacks to more than {limit}. Save the one sheet as CSV.")


@contextmanager
def _damage_reported() -> Iterator[None]:
    """openpyxl has no exception of its own for a damaged file, and warns of features that do not matter here."""
    try:
        warnings.filterwarnings("ignore", module="openpyxl")
        yield
    except Unreadable:
        raise
    except Exception as error:
        raise Unreadable("The workbook is damaged. Open it in a spreadsheet program, and save it again.") from error


def _rows(values: Any, formulas: Any) -> Iterator[Row]:
    with _damage_reported():
        # Some programs declare a smaller size than the sheet has.
        values.reset_dimensions()
        formulas.reset_dimensions()
        merges = _merges(values)
        carried: dict[int, tuple[int, Cell]] = {}
        seen = 0
        pairs = zip(values.iter_rows(), formulas.iter_rows(), strict=True)
        for number, (row, raw) in enumerate(islice(pairs, LAST_ROW), 1):
            if (seen := seen + len(row)) > MAX_CELLS:
                raise Unreadable(f"The sheet has more than {MAX_CELLS:,} cells. Save it as CSV.")
            if not (row and any(cells := [_cell(*pair) for pair in zip(row, raw, strict=True)])):
                continue
            for index, (last, above) in carried.items():
                if number <= last:
                    cells += [Cell()] * (index + 1 - len(cells))
                    cells[index] = Cell(above.text, fault=above.fault, merged=True)
            carried |= {index: (last, cells[index]) for index, last in merges.get(number, []) if index < len(cells)}
            yield Row(number, cells)


def _merges(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """By first row: the column and last row of each merged range. openpyxl's read-only mode leaves them out."""
    from openpyxl.utils import column_index_from_string

    merges: dict[int, list[tuple[int, int]]] = {}
    with sheet._get_source() as source:
        for letters, first, last in _MERGED.findall(source.read()):
            merges.setdefault(int(first), []).append((column_index_from_string(letters.decode()) - 1, int(last)))
    return merges


def _cell(cell: Any, raw: Any) -> Cell:
    value = cell.value
    if value is None:
        # A formula whose result is empty text has the type "str".
        return Cell(fault=_UNCALCULATED) if raw.data_type == "f" and cell.data_type == "n" else Cell()
    if cell.data_type == "e":
        return Cell.of_error(value)
    if cell.data_type == "d":
        return Cell(fault="The spreadsheet program has taken this for a date. Format it as text, and type it again.")
    if cell.data_type == "n":
        return _number(value, cell.number_format or "")
    return Cell(tidy(str(value)))


def _number(value: float, number_format: str) -> Cell:
    # Spreadsheets show 15 digits, which hides the noise of binary fractions.
    text = f"{Decimal(value if isinstance(value, int) else f'{value:.15g}'):f}"
    if re.fullmatch("0+", number_format):
        text = text.zfill(len(number_format))
    # `[$€-407]` is a currency and its locale. Other brackets are colours, and `_x` and `*x` are padding.
    shown = re.sub(r"\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].", r"\1", number_format.partition(";")[0])
    return Cell(text, is_number=True, unit=re.sub(r'General|E\+|[0#?.,@"\\\s()]', "", shown))
