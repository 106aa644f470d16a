"""A row of a log, and the two ways in which reading fails."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from apps.common.reading.delimited import LONGEST_CELL

# One emoji makes every character of a line take four bytes, in each of its several copies.
LONGEST_ROW = LONGEST_CELL
# Parsed, a tiny JSON value takes some thirty times the room of its text.
MOST_VALUES = 400_000
TOO_LARGE = f"The record is too large: over {LONGEST_ROW:,} characters or {MOST_VALUES:,} values."

Fields = dict[str, Any]


class Unreadable(Exception):
    """Nothing more of the file can be read."""


class BadValue(Exception):
    """One row cannot be counted."""


class Fault(NamedTuple):
    number: int
    reason: str


class Row(NamedTuple):
    number: int
    fields: Fields


Rows = Iterator[Row | Fault]


def too_large(text: str) -> bool:
    return len(text) > LONGEST_ROW or (len(text) > MOST_VALUES and sum(map(text.count, ",[{")) > MOST_VALUES)


def parse_json(text: str) -> Any:
    if too_large(text):
        raise BadValue(TOO_LARGE)
    try:
        return msgspec.json.decode(text)
    except (ValueError, msgspec.DecodeError, RecursionError):
        pass
    # Slower, but takes NaN and half of a surrogate pair, which Python's loggers write.
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise BadValue(f"Not JSON: it breaks at character {error.pos + 1:,}.") from None
    except (ValueError, RecursionError):
        raise BadValue("The JSON is nested too deeply, or has a number that is too long.") from None


def pick(fields: Any, path: str) -> Any:
    """The value at a path such as `usage.prompt_tokens`, or None. It leads into lists, and into JSON in a cell."""
    if isinstance(fields, str):
        fields = parse_json(fields) if fields.startswith(("{", "[")) else None
    if isinstance(fields, list):
        fields = {str(index): value for index, value in enumerate(fields[:10])}
    if not isinstance(fields, dict):
        return None
    if path in fields:
        return fields[path]
    # A name may have dots of its own, as OpenTelemetry's do.
    cut = 0
    while (cut := path.find(".", cut + 1)) > 0:
        if path[:cut] in fields:
            return pick(fields[path[:cut]], path[cut + 1 :])
    return None
