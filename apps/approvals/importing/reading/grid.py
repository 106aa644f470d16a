"""What every kind of file is read into, and how much of it there may be."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

# The preview page carries the file in base64, and Django takes a form of 2.5 MB.
MAX_BYTES = 1_500_000
MAX_UNPACKED_BYTES = 10_000_000
MAX_ROWS = 1000
MAX_CELLS = 200_000
MAX_CELL_LENGTH = 2000

NOT_A_TABLE = "This is not a CSV, TSV or XLSX file. Save the spreadsheet as one of those."

# Control characters, and those that take no room: soft hyphens, direction marks, stray byte order marks.
_INVISIBLE = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")


@dataclass(frozen=True)
class Remark:
    """An error or a warning. The row is numbered as a spreadsheet program shows it."""

    message: str
    row: int | None = None
    column: str | None = None

    def __str__(self) -> str:
        place = ", ".join(filter(None, [f"Row {self.row}" if self.row else "", self.column]))
        return f"{place}: {self.message}" if place else self.message


class Unreadable(Exception):
    """Nothing more of the file can be read."""

    def __init__(self, *errors: Remark | str) -> None:
        self.errors = [Remark(error) if isinstance(error, str) else error for error in errors]
        super().__init__(*self.errors)


@dataclass(frozen=True)
class Cell:
    text: str = ""
    # A workbook stored it as a number, so its point is a decimal point.
    is_number: bool = False
    # What its number format shows beside the digits.
    unit: str = ""
    # Why it has no usable value. That matters only in a column that is imported.
    fault: str = ""
    # It repeats the value of a merged cell above it.
    merged: bool = False

    @classmethod
    def of_error(cls, code: str) -> "Cell":
        return cls(fault=f"The cell shows the error {code}.")

    def __bool__(self) -> bool:
        return bool(self.text or self.fault)


@dataclass(frozen=True)
class Row:
    number: int
    cells: list[Cell]

    def at(self, index: int) -> Cell:
        return self.cells[index] if index < len(self.cells) else Cell()


@dataclass(frozen=True)
class Sheet:
    """A workbook's sheet, or a text file split by one separator. Its empty rows are left out."""

    rows: Iterator[Row]
    name: str = ""
    separator: str = ""


def tidy(text: str) -> str:
    """Plain single spaces and composed letters. Line breaks stay, since they may separate a list."""
    lines = (" ".join(_INVISIBLE.sub("", line).split()) for line in text.splitlines())
    return unicodedata.normalize("NFC", "\n".join(filter(None, lines)))


def quoted(text: str) -> str:
    return f"“{text}”" if len(text) <= 60 else f"“{text[:59]}…”"


def column_letter(index: int) -> str:
    return (column_letter(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)
