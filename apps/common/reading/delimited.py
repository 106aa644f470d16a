"""CSV, TSV and their kin."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator

SEPARATORS = ",;\t|"
LONGEST_CELL = 4_000_000

_HINT = re.compile(r'"?sep=(.)"?[,;\t ]*(?:\r\n|\r|\n)', re.IGNORECASE)

# The limit is the whole process's, and its default is less than one long prompt.
csv.field_size_limit(LONGEST_CELL)


def named_separator(text: str) -> tuple[str, str] | None:
    """The separator that a first line such as `sep=;` names, and the text after that line."""
    hint = _HINT.match(text)
    return (hint[1], text[hint.end() :]) if hint and hint[1] not in '" \r' else None


def reader(lines: Iterable[str], separator: str, *, strict: bool) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def heading_key(text: str) -> str:
    """The same for headings that differ only in case, accents, spaces or punctuation."""
    return "".join(char for char in unicodedata.normalize("NFKD", text).casefold() if char.isalnum())
