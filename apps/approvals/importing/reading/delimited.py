"""CSV, TSV and their kin."""

import csv
import io
import re
from collections.abc import Iterator

from apps.approvals.importing.reading.grid import MAX_CELLS, Cell, Remark, Row, Sheet, Unreadable, tidy
from apps.common.reading import delimited

_FORMULA_ERROR = re.compile(r"#([A-Z/0]+[!?]|N/A)")
_QUOTE_FAULT = "A quotation mark in this row is never closed, or a cell is far too long."


def readings(text: str) -> list[Sheet]:
    """One for each separator that the file could have. The header settles which it is."""
    # Excel obeys a line that names the separator and does not show it, so it has no row number.
    named = delimited.named_separator(text)
    separators, text = named or (delimited.SEPARATORS, text)
    return [Sheet(_rows(text, each), separator=each) for each in separators]


def _rows(text: str, separator: str) -> Iterator[Row]:
    well_formed = _is_well_formed(text, separator)
    number = seen = 0
    try:
        for number, values in enumerate(_reader(text, separator, strict=False), 1):
            # A stray quotation mark is harmless until it swallows the rows below it.
            if not well_formed and any("\n" in value or "\r" in value for value in values):
                raise Unreadable(Remark(_QUOTE_FAULT, number))
            if any(values) and (seen := seen + len(values)) > MAX_CELLS:
                raise Unreadable(
                    Remark(f"The file has more than {MAX_CELLS:,} cells. Leave out other columns.", number)
                )
            if any(values) and any(cells := [_cell(tidy(value)) for value in values]):
                yield Row(number, cells)
    except csv.Error:
        raise Unreadable(Remark(_QUOTE_FAULT, number + 1)) from None


def _cell(text: str) -> Cell:
    return Cell.of_error(text) if _FORMULA_ERROR.fullmatch(text) else Cell(text)


def _is_well_formed(text: str, separator: str) -> bool:
    try:
        for _ in _reader(text, separator, strict=True):
            pass
    except csv.Error:
        return False
    return True


def _reader(text: str, separator: str, *, strict: bool) -> Iterator[list[str]]:
    # Text mode on Windows turns CR LF into CR CR LF.
    lines = io.StringIO(text.replace("\r\r\n", "\n"), newline="")
    return delimited.reader(lines, separator, strict=strict)
