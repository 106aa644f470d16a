"""Finds the table in a file: its header, and the rows that are tenants."""

import re
from dataclasses import dataclass, field
from itertools import islice

from apps.approvals.importing.reading import delimited, workbooks
from apps.approvals.importing.reading.grid import (
    MAX_BYTES,
    MAX_ROWS,
    NOT_A_TABLE,
    Cell,
    Remark,
    Row,
    Sheet,
    Unreadable,
    quoted,
)
from apps.approvals.importing.reading.grid import column_letter as letter
from apps.approvals.importing.reading.headers import REQUIRED, Field, recognise
from apps.common.reading import encodings

# Rows with something in them.
HEADER_WITHIN = 30

_OLE = b"\xd0\xcf\x11\xe0"
_TOTAL = re.compile(r"(grand |sub-? ?)?(totals?|sum|summe|gesamt)\b", re.IGNORECASE)


@dataclass
class Table:
    sheet: Sheet
    header: Row
    # Indexes of the columns that are read, and of any that claim the same field as surely.
    columns: dict[Field, int]
    rivals: dict[Field, int]
    rows: list[Row] = field(default_factory=list)
    warnings: list[Remark] = field(default_factory=list)

    @property
    def missing(self) -> list[Field]:
        return [each for each in REQUIRED if each not in self.columns]

    @property
    def ignored_columns(self) -> list[str]:
        used = {index for row in (self.header, *self.rows) for index, cell in enumerate(row.cells) if cell}
        others = sorted(used - set(self.columns.values()))
        return [self.header.at(index).text or f"Column {letter(index)}" for index in others]

    def heading(self, which: Field) -> str:
        return self.header.at(self.columns[which]).text.replace("\n", " ") if which in self.columns else which.value

    def cell(self, row: Row, which: Field) -> Cell:
        return row.at(self.columns[which]) if which in self.columns else Cell()


def read_table(content: bytes, sheet: str = "") -> Table:
    """By the content, since a file's name often misleads."""
    if len(content) > MAX_BYTES:
        raise Unreadable(f"The file is larger than {MAX_BYTES / 1e6:g} MB. Leave out other sheets, or split it.")
    if content.startswith(_OLE):
        raise Unreadable("This is an old Excel file (.xls), or one with a password. Save it as XLSX with none, or CSV.")
    table = _in_workbook(content, sheet) if content.startswith(b"PK\x03\x04") else _in_text(content)
    _check_header(table)
    _collect_rows(table)
    return table


def _decode(content: bytes) -> tuple[str, str]:
    try:
        return encodings.decode(content)
    except encodings.Damaged:
        raise Unreadable(f"{NOT_A_TABLE} If it is one, it is damaged.") from None
    except encodings.NotText:
        raise Unreadable(NOT_A_TABLE) from None
    except encodings.Unclear:
        raise Unreadable("The file's encoding is not clear. Save it as “CSV UTF-8” or as XLSX.") from None


def _in_text(content: bytes) -> Table:
    text, guess = _decode(content)
    if not text.strip():
        raise Unreadable("The file is empty.")
    tables, faults = [], []
    for reading in delimited.readings(text):
        try:
            tables.append(_find_header(reading))
        except Unreadable as fault:
            faults.append(fault)
    if faults and not any(tables):
        raise faults[0]
    table = _best(tables)
    if guess:
        table.warnings.append(Remark(f"The file is not UTF-8, and was read as {guess}. Check the accented letters."))
    return table


def _in_workbook(content: bytes, wanted: str) -> Table:
    sheets = workbooks.sheets(content)
    chosen = [each for each in sheets if not wanted or each.name.casefold() == wanted.casefold()]
    if wanted and not chosen:
        raise Unreadable(f"No sheet is called {quoted(wanted)}. There are {_names(sheets)}.")
    tables = [_find_header(each) for each in chosen]
    if len(complete := [each.sheet for each in tables if each and not each.missing]) > 1:
        raise Unreadable(f"Several sheets hold tenants: {_names(complete)}. Name the sheet to import.")
    table = _best(tables)
    if others := [each for each in sheets if each is not table.sheet]:
        table.warnings.append(Remark(f"The sheet {quoted(table.sheet.name)} was read, and not {_names(others)}."))
    return table


def _names(sheets: list[Sheet]) -> str:
    return ", ".join(quoted(each.name) for each in sheets)


def _best(tables: list[Table | None]) -> Table:
    if best := max(filter(None, tables), key=lambda table: (-len(table.missing), len(table.columns)), default=None):
        return best
    names = ", ".join(REQUIRED)
    raise Unreadable(Remark(f"No header was found. One of the first {HEADER_WITHIN} rows must name: {names}.", 1))


def _find_header(sheet: Sheet) -> Table | None:
    """The first row that names every required column, and reads no further. Failing that, the nearest miss."""
    best = None
    for row in islice(sheet.rows, HEADER_WITHIN):
        table = _as_header(sheet, row)
        if not table.missing:
            return table
        if len(table.columns) > (len(best.columns) if best else 1):
            best = table
    return best


def _as_header(sheet: Sheet, row: Row) -> Table:
    claims = sorted((*found, index) for index, cell in enumerate(row.cells) if (found := recognise(cell.text)))
    table, ranks = Table(sheet, row, {}, {}), dict[Field, int]()
    for which, rank, index in claims:
        if which not in ranks:
            ranks[which], table.columns[which] = rank, index
        elif rank == ranks[which]:
            table.rivals[which] = index
    return table


def _check_header(table: Table) -> None:
    number = table.header.number
    errors = [Remark(f"There is no column called “{each}”.", number, each.value) for each in table.missing]
    for which, rival in table.rivals.items():
        message = f"Columns {letter(table.columns[which])} and {letter(rival)} both give the {which}. Rename one."
        errors.append(Remark(message, number, table.heading(which)))
    if errors:
        raise Unreadable(*errors)


def _collect_rows(table: Table) -> None:
    skipped = 0
    for row in table.sheet.rows:
        if what := _not_a_tenant(table, row):
            table.warnings.append(Remark(f"Left out, as {what}.", row.number))
            skipped += 1
        else:
            table.rows.append(row)
        if max(len(table.rows), skipped) > MAX_ROWS:
            raise Unreadable(Remark(f"One import takes {MAX_ROWS:,} rows at most. Split the file.", row.number))
    if not table.rows:
        raise Unreadable(Remark("There are no tenants below the header.", table.header.number))
    _prefer_addresses(table)


def _prefer_addresses(table: Table) -> None:
    """Beside "Email", a column "Owner" may hold only names."""

    def has_addresses(index: int) -> bool:
        return any("@" in row.at(index).text for row in table.rows)

    if not has_addresses(table.columns[Field.OWNER]):
        claims = {index: recognise(cell.text) for index, cell in enumerate(table.header.cells)}
        others = [
            index for index, found in claims.items() if found and found[0] is Field.OWNER and has_addresses(index)
        ]
        if len(others) == 1:
            table.columns[Field.OWNER] = others[0]


def _not_a_tenant(table: Table, row: Row) -> str:
    """A row with an owner, a class or a model is never passed over, unless it repeats the header."""
    if all(
        table.cell(row, each).text.casefold() == table.cell(table.header, each).text.casefold() for each in REQUIRED
    ):
        return "it repeats the header"
    filled = [cell.text for cell in row.cells if cell]
    if filled[0].startswith("#") and len(filled) == 1:
        return "it is a comment"
    if all(re.fullmatch("[-=: ]+|```[a-z]*", text) for text in filled):
        return "it is a ruled line"
    described = [text for each in REQUIRED[1:] if (text := table.cell(row, each).text)]
    if any("@" in text or not (text.isdigit() or _TOTAL.match(text)) for text in described):
        return ""
    name = table.cell(row, Field.TENANT)
    if _TOTAL.match(name.text) or (not name and table.cell(row, Field.BUDGET)):
        return "it is a total"
    return "" if name or described else "it names no tenant"
