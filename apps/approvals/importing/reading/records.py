"""A table's rows as values, with every error that can be found without the database."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import validate_email

from apps.accounts.services.people import stored_address
from apps.approvals.importing.reading.amounts import NOTHING, check_unit, decimal_marks, parse_amount
from apps.approvals.importing.reading.grid import MAX_CELL_LENGTH, Cell, Remark, Row, quoted
from apps.approvals.importing.reading.headers import Field, budget_units
from apps.approvals.importing.reading.table import Table
from apps.tenants.models import TenantKind

CENT = Decimal("0.01")
MAX_BUDGET = Decimal(10**10) - CENT

_WORD = re.compile(r'[^\s<>()\[\],;"]+')
_SPLIT_AMOUNT = re.compile(r"[^0-9]*[0-9]{1,3},[0-9]{3}(\.[0-9]+)?")
# A kind is one of the first, or is made up of the second alone.
_INSIDERS = {"", "internal", "internal team", "internal customer", "internal client", "in house", "inhouse"}
_OUTSIDER_WORDS = {
    *("external", "untrusted", "customer", "client", "partner", "vendor", "supplier", "contractor"),
    *("third", "3rd", "party"),
}
# Our own exports put an apostrophe before text that a spreadsheet would run, and ="007" keeps leading zeros.
_GUARDED = re.compile(r"""'([=+\-@].*)|="(.*)\"""")


@dataclass(frozen=True)
class Record:
    row: int
    # By field, for the columns that the file has. A cell with an error is left out.
    values: dict[Field, Any]


class RecordReader:
    def __init__(self, table: Table, currency: str) -> None:
        self.table, self.currency = table, currency
        self.errors: list[Remark] = []
        self.warnings: list[Remark] = []
        self._marks = decimal_marks(table.cell(row, Field.BUDGET) for row in table.rows)
        self._parsers: dict[Field, Callable[[Cell], Any]] = {
            Field.TENANT: lambda cell: _text(cell, 100),
            Field.OWNER: _addresses,
            Field.DATA_CLASS: lambda cell: _text(cell, 100),
            Field.MODELS: lambda cell: "" if cell.text.casefold() in NOTHING else cell.text,
            Field.BUDGET: self._budget,
            Field.COST_CENTRE: lambda cell: "" if cell.text.casefold() in NOTHING - {"na"} else _text(cell, 50),
            Field.SLUG: lambda cell: _text(cell, 44).lower(),
            Field.KIND: _kind,
        }

    def read(self) -> list[Record]:
        heading = self.table.heading(Field.BUDGET)
        try:
            for unit in budget_units(heading):
                check_unit(unit, self.currency)
        except ValueError as error:
            self.errors.append(Remark(str(error), self.table.header.number, heading))
        return [self._record(row) for row in self.table.rows if self._lines_up(row)]

    def _lines_up(self, row: Row) -> bool:
        """In a text file, a cell beyond the header means that the cells before it have shifted."""
        separator, header = self.table.sheet.separator, self.table.header.cells
        if separator and (any(row.cells[len(header) :]) or self._budget_is_split(row)):
            message = f"This row has more cells than it should. Put a value that contains {separator!r} in quotes."
            self.errors.append(Remark(message, row.number, header[-1].text or None))
            return False
        return True

    def _budget_is_split(self, row: Row) -> bool:
        """An unquoted 1,200 before an empty last cell would pass for a budget of 1 and a cost centre of 200."""
        table, index = self.table, self.table.columns.get(Field.BUDGET)
        if index is None or table.sheet.separator != ",":
            return False
        joined = f"{row.at(index).text},{row.at(index + 1).text}"
        # In a row of the right length, 500,100 may well be two cells. With cents after it, it is not.
        return bool(_SPLIT_AMOUNT.fullmatch(joined)) and (len(row.cells) > len(table.header.cells) or "." in joined)

    def _record(self, row: Row) -> Record:
        values = {}
        for which in self.table.columns:
            cell = self.table.cell(row, which)
            try:
                if cell.fault or len(cell.text) > MAX_CELL_LENGTH:
                    raise ValueError(cell.fault or f"This is longer than {MAX_CELL_LENGTH:,} characters.")
                values[which] = self._parsers[which](cell)
            except ValueError as error:
                self.errors.append(Remark(str(error), row.number, self.table.heading(which)))
        if exact := values.get(Field.BUDGET):
            values[Field.BUDGET] = rounded = exact.quantize(CENT, ROUND_HALF_UP)
            if rounded != exact:
                self.warnings.append(Remark(f"Rounded to {rounded}.", row.number, self.table.heading(Field.BUDGET)))
        return Record(row.number, values)

    def _budget(self, cell: Cell) -> Decimal | None:
        if cell.merged and cell.text:
            raise ValueError("This budget is merged with the row above. Give each tenant its own.")
        amount = parse_amount(cell, self.currency, self._marks, comma_separated=self.table.sheet.separator == ",")
        if amount is not None and amount < CENT:
            raise ValueError("A budget of nothing could mean no limit or no use. Leave it empty, or give an amount.")
        if amount is not None and amount > MAX_BUDGET:
            raise ValueError(f"A budget can be {MAX_BUDGET:,} at most.")
        return amount


def _text(cell: Cell, longest: int) -> str:
    text = cell.text.replace("\n", " ")
    if guarded := _GUARDED.fullmatch(text):
        text = guarded[1] or guarded[2].strip()
    if len(text) > longest:
        raise ValueError(f"This has {len(text):,} characters, and {longest} is the most.")
    return text


def _kind(cell: Cell) -> TenantKind:
    """Never a guess, which could put an outsider on a shared pool."""
    words = re.split(r"[\s_/-]+", cell.text.casefold())
    if " ".join(words) in _INSIDERS:
        return TenantKind.INTERNAL
    if _OUTSIDER_WORDS.issuperset(words):
        return TenantKind.EXTERNAL
    raise ValueError(
        f"{quoted(cell.text)} is not a kind of tenant. Write Internal or External. "
        "If this column means something else, rename it."
    )


def _addresses(cell: Cell) -> list[str]:
    """Whatever stands around them, as in `Ada Lovelace <ada@example.com>`, is passed over."""
    words = (word.strip("'.").lower().removeprefix("mailto:") for word in _WORD.findall(cell.text))
    addresses = list(dict.fromkeys(stored_address(word) for word in words if "@" in word))
    if cell.text and not addresses:
        raise ValueError(f"{quoted(cell.text)} has no e-mail address. Write it like Ada <ada@example.com>.")
    for address in addresses:
        try:
            validate_email(address if len(address) <= 254 else "")
        except ValidationError:
            raise ValueError(f"{quoted(address)} is not a valid e-mail address.") from None
    # In "ada lovelace@example.com", the last word is an address too, but not hers.
    if re.search(r"(^|[,;\n<] ?)[^\s@,;<>]+ [^\s@<(\[]+@", cell.text) and not re.search(r"[:\-] \S+@", cell.text):
        raise ValueError(f"{quoted(cell.text)} has a space in its address. Write it like Ada <ada@example.com>.")
    return addresses
