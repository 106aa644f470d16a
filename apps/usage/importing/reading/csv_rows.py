"""CSV with a header. A cell may span lines, as a prompt does, yet a stray quotation mark costs only its own line."""

import csv
from collections import deque
from collections.abc import Collection, Iterator

from apps.common.reading import delimited
from apps.common.reading.encodings import without_noise
from apps.usage.importing.reading.rows import LONGEST_ROW, MOST_VALUES, TOO_LARGE, Fault, Row, Rows, Unreadable
from apps.usage.importing.reading.text import NOT_A_LOG, Text

HEADER_WITHIN_LINES = 50
MOST_LINES_A_ROW = 100_000


def in_table(text: Text, expected: Collection[str]) -> Rows:
    """A heading that is spelt much like an expected name is given that name."""
    spellings = {delimited.heading_key(name): name for name in expected}
    header_line, separator, headings = _find_header(text.head, spellings)
    names = [spellings.get(delimited.heading_key(heading), heading.strip()) for heading in headings]
    if twice := next((name for name in expected if names.count(name) > 1), None):
        raise Unreadable(f"Two columns are headed `{twice}`. Rename or remove one.")
    # Spreadsheets pad rows with empty cells, the header too.
    needed = max(index for index, name in enumerate(names) if name) + 1
    lines = _Lines(line for line in text.lines() if line[0] > header_line)
    while number := lines.begin_row():
        try:
            cells = next(delimited.reader(lines, separator, strict=True), [])
        except csv.Error:
            reason = "A quotation mark is out of place or never closed."
        except _TooLong:
            reason = TOO_LARGE
        else:
            if cells == headings or not "".join(cells).strip():
                continue
            if len(cells) >= needed and not any(cells[len(names) :]):
                yield Row(number, dict(zip(names, cells, strict=False)))
                continue
            reason = f"The header has {needed:,} columns, and this line has {len(cells):,}."
        lines.give_back()
        yield Fault(number, reason)


def _find_header(head: str, spellings: dict[str, str]) -> tuple[int, str, list[str]]:
    """Titles and comments may stand above it. It has the most known names, or else the most words."""
    named = delimited.named_separator(head)
    candidates = []
    for number, line in enumerate(head.split("\n")[:HEADER_WITHIN_LINES], 1):
        for separator in named[0] if named else delimited.SEPARATORS:
            cells = next(delimited.reader([without_noise(line)], separator, strict=False), [])
            keys = set(map(delimited.heading_key, cells))
            words = sum(key[:1].isalpha() for key in keys)
            candidates.append(((len(keys & spellings.keys()), words, -number), number, separator, cells))
    (known, words, _), number, separator, cells = max(candidates, key=lambda candidate: candidate[0])
    if not known and words < 2:
        raise Unreadable(f"{NOT_A_LOG} If it is CSV, it needs a header in its first {HEADER_WITHIN_LINES} lines.")
    return number, separator, cells


class _TooLong(Exception):
    pass


class _Lines:
    """Feeds the CSV reader, and can take back the lines that a broken row swallowed."""

    def __init__(self, source: Iterator[tuple[int, str | None]]) -> None:
        self._source = source
        self._ahead: deque[tuple[int, str | None]] = deque()
        self._taken: list[tuple[int, str | None]] = []
        self._size = self._given_back_to = self._one_by_one_to = 0

    def begin_row(self) -> int:
        """The number of its first line, or 0 at the end."""
        self._taken, self._size = [], 0
        if not self._ahead and (line := next(self._source, None)):
            self._ahead.append(line)
        return self._ahead[0][0] if self._ahead else 0

    def give_back(self) -> None:
        first, last = self._taken[0][0], self._taken[-1][0]
        if first < last:
            # Twice at most, or a file full of stray marks would take quadratic time.
            if first <= self._given_back_to:
                self._one_by_one_to = last
            self._given_back_to = last
            self._ahead.extendleft(reversed(self._taken[1:]))

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        if self._taken and self._taken[0][0] < self._one_by_one_to:
            raise StopIteration
        self._taken.append(self._ahead.popleft() if self._ahead else next(self._source))
        line = self._taken[-1][1]
        if line is None or len(self._taken) > MOST_LINES_A_ROW:
            raise _TooLong
        self._size += len(line)
        if self._size > LONGEST_ROW or (self._size > MOST_VALUES and self._many_cells(line)):
            raise _TooLong
        return without_noise(line)

    @staticmethod
    def _many_cells(line: str) -> bool:
        return max(map(line.count, delimited.SEPARATORS)) > MOST_VALUES
