"""Tells by its content how a file is laid out, and which fields it has."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, Any

from apps.usage.importing.reading import csv_rows, json_rows
from apps.usage.importing.reading.rows import BadValue, Row, Rows, Unreadable, parse_json, pick
from apps.usage.importing.reading.text import Text

SAMPLE_ROWS = 200
MOST_FIELDS = 2000

# Anything longer or odder is more likely a prompt that was taken for a heading.
_NAME = re.compile(r"[^\W\d][\w .()/@:\[\]-]{0,79}|@\w{1,40}")


def rows_of(file: IO[bytes], expected: Collection[str], most_characters: int | None = None) -> Rows:
    text = Text(file, most_characters)
    if json_rows.is_document(text.head):
        return json_rows.in_document(text)
    if json_rows.is_lines(text.head) or not text.head.strip() or text.head.lstrip().startswith("{"):
        return json_rows.in_lines(text)
    return csv_rows.in_table(text, expected)


def field_names(file: IO[bytes], expected: Collection[str], most_characters: int | None = None) -> list[str] | None:
    """The paths of the fields in the first rows. None for a file with no rows at all."""
    names: dict[str, None] = {}
    faults, found = [], False
    try:
        for row in islice(rows_of(file, expected, most_characters), SAMPLE_ROWS):
            if not isinstance(row, Row):
                faults.append(row)
            else:
                names.update(dict.fromkeys(path for path in expected if _has(row.fields, path)))
                names.update(dict.fromkeys(islice(_paths(row.fields), max(MOST_FIELDS - len(names), 0))))
                found = True
    except Unreadable:
        # Damage further on is reported when it is reached.
        if not found:
            raise
    if faults and not found:
        raise Unreadable(f"No record was found. Line {faults[0].number:,}: {faults[0].reason}")
    return list(names) if found else None


def _has(fields: dict[str, Any], path: str) -> bool:
    with suppress(BadValue):
        return path in fields or pick(fields, path) is not None
    return False


def _paths(fields: dict[str, Any], depth: int = 0) -> Iterator[str]:
    for name, value in fields.items():
        if _NAME.fullmatch(name):
            yield name
            if isinstance(value, str) and value.startswith("{"):
                with suppress(BadValue):
                    value = parse_json(value)
            if isinstance(value, dict) and depth < 3:
                yield from (f"{name}.{path}" for path in _paths(value, depth + 1))
