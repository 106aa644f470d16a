"""Turns a file of any size into rows, holding one at a time. No message here quotes the file's text."""

import csv
import gzip
import io
import json
import re
import zlib
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import IO, Any, NamedTuple

import msgspec

from apps.imports import text_files
from apps.imports.text_files import LONGEST_CELL, without_noise

# A row of a log, and the two ways in which reading fails.


# One emoji makes every character of a line take four bytes, in each of its several copies.
LONGEST_ROW = LONGEST_CELL
# Parsed, a tiny JSON value takes some thirty times the room of its text.
MOST_VALUES = 400_000
TOO_LARGE = f"The record is too large: over {LONGEST_ROW:,} characters or {MOST_VALUES:,} values."

Fields = dict[str, Any]


class UnreadableLog(Exception):
    """Nothing more of the file can be read."""


class BadValue(Exception):
    """One row cannot be counted."""


class BadRow(NamedTuple):
    number: int
    reason: str


class LogRow(NamedTuple):
    number: int
    fields: Fields


Rows = Iterator[LogRow | BadRow]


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


# Unpacks and decodes a file as it is read.


HEAD_BYTES = 256 * 1024
NOT_A_LOG = "This is not a log in JSON, JSON Lines or CSV, plain or gzip."

_PLAIN = re.compile(rb"[\t -~]{12}")
_GZIP = b"\x1f\x8b"
_PACKED = (b"PK\x03\x04", b"BZh9", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"PAR1", _GZIP)


class Text:
    """The file's text from its start, with every kind of line end as a line feed."""

    def __init__(self, file: IO[bytes], most_characters: int | None = None) -> None:
        self._left = self._most = most_characters
        file.seek(0)
        packed = file.read(2) == _GZIP
        file.seek(0)
        content: Any = gzip.GzipFile(fileobj=file, mode="rb") if packed else file
        with _reading():
            head = _head(content)
            content.seek(0)
        codec = _codec(head)
        # A byte that is not text matters only in a field that is kept, and that line is then refused.
        errors = "replace" if codec.startswith(("utf-16", "utf-32")) else "surrogateescape"
        self.head = io.StringIO(head.decode(codec, "replace"), newline=None).read()
        self._text = io.TextIOWrapper(_Borrowed(content), codec, errors)

    def read(self, size: int) -> str:
        with _reading():
            return self._counted(self._text.read(size))

    def lines(self) -> Iterator[tuple[int, str | None]]:
        """Each with its number. None stands for one that is too long to hold."""
        number = 0
        with _reading():
            while line := self._counted(self._text.readline(LONGEST_ROW)):
                number += 1
                if len(line) < LONGEST_ROW or line.endswith("\n"):
                    # Files that were joined have a byte order mark at each seam.
                    yield number, line.removeprefix("\ufeff")
                    continue
                while line and not line.endswith("\n"):
                    line = self._counted(self._text.readline(HEAD_BYTES))
                yield number, None

    def _counted(self, text: str) -> str:
        if self._left is not None:
            # An empty line is as much work as a short one.
            self._left -= max(len(text), 100)
            if self._left < 0:
                raise UnreadableLog(f"Unpacked, it is over {self._most:,} characters. Split it, or use `import-logs`.")
        return text


class _Borrowed(io.BufferedIOBase):
    """Keeps the text wrapper from closing a file that will be read again."""

    name = ""

    def __init__(self, content: io.BufferedIOBase) -> None:
        self._read = getattr(content, "read1", content.read)

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1, /) -> bytes:
        return self._read(size)


def _head(content: Any) -> bytes:
    """As much as can be unpacked, so that damage is met where it is."""
    head = b""
    try:
        while len(head) < HEAD_BYTES and (more := _Borrowed(content).read1(io.DEFAULT_BUFFER_SIZE)):
            head += more
    except (OSError, EOFError, zlib.error):
        if not head:
            raise
    return head


def _codec(head: bytes) -> str:
    if head.startswith(_PACKED) or head[257:262] == b"ustar":
        raise UnreadableLog(f"{NOT_A_LOG} Unpack it, or save it as CSV.")
    try:
        return text_files.detect(head, whole=False)[0]
    except (text_files.Unclear, text_files.NotText):
        # A few damaged lines, such as the zeros that a crash leaves, do not condemn the rest.
        lines = head.splitlines()
        if sum(bool(_PLAIN.match(line)) for line in lines) >= len(lines) / 2:
            return "utf-8-sig"
        raise UnreadableLog(f"{NOT_A_LOG} If it is one, its encoding is not clear: save it as UTF-8.") from None


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UnreadableLog("The gzip file is cut short or damaged. Copy it again.") from None
    except OSError as error:
        raise UnreadableLog(f"The file cannot be read: {error.strerror}.") from None


# CSV with a header. A cell may span lines, as a prompt does, yet a stray quotation mark costs only its own line.


HEADER_WITHIN_LINES = 50
MOST_LINES_A_ROW = 100_000


def in_table(text: Text, expected: Collection[str]) -> Rows:
    """A heading that is spelt much like an expected name is given that name."""
    spellings = {text_files.heading_key(name): name for name in expected}
    header_line, separator, headings = _find_header(text.head, spellings)
    names = [spellings.get(text_files.heading_key(heading), heading.strip()) for heading in headings]
    if twice := next((name for name in expected if names.count(name) > 1), None):
        raise UnreadableLog(f"Two columns are headed `{twice}`. Rename or remove one.")
    # Spreadsheets pad rows with empty cells, the header too.
    needed = max(index for index, name in enumerate(names) if name) + 1
    lines = _Lines(line for line in text.lines() if line[0] > header_line)
    while number := lines.begin_row():
        try:
            cells = next(text_files.reader(lines, separator, strict=True), [])
        except csv.Error:
            reason = "A quotation mark is out of place or never closed."
        except _TooLong:
            reason = TOO_LARGE
        else:
            if cells == headings or not "".join(cells).strip():
                continue
            if len(cells) >= needed and not any(cells[len(names) :]):
                yield LogRow(number, dict(zip(names, cells, strict=False)))
                continue
            reason = f"The header has {needed:,} columns, and this line has {len(cells):,}."
        lines.give_back()
        yield BadRow(number, reason)


def _find_header(head: str, spellings: dict[str, str]) -> tuple[int, str, list[str]]:
    """Titles and comments may stand above it. It has the most known names, or else the most words."""
    named = text_files.named_separator(head)
    candidates = []
    for number, line in enumerate(head.split("\n")[:HEADER_WITHIN_LINES], 1):
        for separator in named[0] if named else text_files.SEPARATORS:
            cells = next(text_files.reader([without_noise(line)], separator, strict=False), [])
            keys = set(map(text_files.heading_key, cells))
            words = sum(key[:1].isalpha() for key in keys)
            candidates.append(((len(keys & spellings.keys()), words, -number), number, separator, cells))
    (known, words, _), number, separator, cells = max(candidates, key=lambda candidate: candidate[0])
    if not known and words < 2:
        raise UnreadableLog(f"{NOT_A_LOG} If it is CSV, it needs a header in its first {HEADER_WITHIN_LINES} lines.")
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
        return max(map(line.count, text_files.SEPARATORS)) > MOST_VALUES


# JSON Lines, and JSON documents of any length: an array of records, or pages of an API with them under `data`.


_PAGE_FACTS = ("total", "page", "page_size", "total_pages", "total_is_capped")
_PAGE_FACT = rf'"(?:{"|".join(_PAGE_FACTS)})"\s*:\s*"?[\w.]+"?'
_PAGE_START = rf'\{{\s*(?:{_PAGE_FACT}\s*,\s*)*"data"\s*:\s*\['
_DOCUMENT = re.compile(rf'\s*(?:\[\s*[{{\]]|{_PAGE_START}|\{{[ \t]*\n\s*")')
_A_LINE = re.compile(r'^[ \t]*\{[ \t]*"[^"]', re.MULTILINE)
# What stands between two records.
_BETWEEN = re.compile(rf"[\s,\[\]}}\ufeff\x00\x1a]+|{_PAGE_START}|{_PAGE_FACT}")
_STRUCTURE = re.compile(r'\\.?|["{}\[\]\n]')
_CHUNK = 256 * 1024
_LOOK_AHEAD = 4096

_decoder = json.JSONDecoder(strict=False)


def is_document(head: str) -> bool:
    return bool(_DOCUMENT.match(head))


def is_lines(head: str) -> bool:
    return bool(_A_LINE.search(head))


def in_lines(text: Text) -> Rows:
    for number, line in text.lines():
        if line is None:
            yield BadRow(number, TOO_LARGE)
        elif line := without_noise(line).strip("\0 \t\n\xa0"):
            try:
                value = parse_json(line.removesuffix(","))
            except BadValue as error:
                yield BadRow(number, str(error))
            else:
                yield from (_row(number, each) for each in (value if isinstance(value, list) else [value]))


def in_document(text: Text) -> Rows:
    """Records are numbered by their place, since all may be on one line."""
    window, number = _Window(text), 0
    while window.reach_record():
        number += 1
        try:
            yield _row(number, window.take())
        except BadValue as error:
            if not window.skip():
                raise UnreadableLog(f"Record {number:,} never ends: the JSON is cut short or broken there.") from None
            yield BadRow(number, str(error))


def _row(number: int, value: Any) -> LogRow | BadRow:
    return LogRow(number, value) if isinstance(value, dict) else BadRow(number, "Not a JSON object.")


class _Window:
    """The part of a document that is in memory."""

    def __init__(self, text: Text) -> None:
        self._source, self._text, self._at, self._ended = text, "", 0, False

    def reach_record(self) -> bool:
        while True:
            if len(self._text) - self._at < _LOOK_AHEAD:
                self._extend()
            if not (between := _BETWEEN.match(self._text, self._at)):
                return self._at < len(self._text)
            self._at = between.end()

    def take(self) -> Any:
        while True:
            try:
                value, self._at = _decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # More text mends only a record that breaks at the window's edge.
                at_edge = error.msg.startswith("Unterminated") or len(self._text) - error.pos < _LOOK_AHEAD
                if self._ended or not at_edge:
                    raise BadValue("Not JSON.") from None
                if too_large(self._text[self._at :]):
                    raise BadValue(TOO_LARGE) from None
                self._extend()
            except (ValueError, RecursionError):
                raise BadValue("The JSON is nested too deeply, or has a number that is too long.") from None
            else:
                return value

    def skip(self) -> bool:
        """Moves past a record that cannot be taken, by its brackets. False if it never ends."""
        depth, quoted = 0, False
        while True:
            for mark in _STRUCTURE.finditer(self._text, self._at):
                if mark[0] == "\\" and mark.end() == len(self._text) and not self._ended:
                    # What it escapes is in the next chunk.
                    self._at = mark.start()
                    break
                if mark[0] in '"\n':
                    quoted = mark[0] == '"' and not quoted
                elif not quoted:
                    depth += (mark[0] in "{[") - (mark[0] in "}]")
                if depth <= 0 and not quoted:
                    self._at = mark.end()
                    return True
            else:
                self._at = len(self._text)
            if self._ended:
                return False
            self._extend()

    def _extend(self) -> None:
        if not self._ended:
            more = self._source.read(_CHUNK)
            self._text, self._at, self._ended = self._text[self._at :] + more, 0, not more


# Tells by its content how a file is laid out, and which fields it has.


SAMPLE_ROWS = 200
MOST_FIELDS = 2000

# Anything longer or odder is more likely a prompt that was taken for a heading.
_NAME = re.compile(r"[^\W\d][\w .()/@:\[\]-]{0,79}|@\w{1,40}")


def rows_of(file: IO[bytes], expected: Collection[str], most_characters: int | None = None) -> Rows:
    text = Text(file, most_characters)
    if is_document(text.head):
        return in_document(text)
    if is_lines(text.head) or not text.head.strip() or text.head.lstrip().startswith("{"):
        return in_lines(text)
    return in_table(text, expected)


def field_names(file: IO[bytes], expected: Collection[str], most_characters: int | None = None) -> list[str] | None:
    """The paths of the fields in the first rows. None for a file with no rows at all."""
    names: dict[str, None] = {}
    faults, found = [], False
    try:
        for row in islice(rows_of(file, expected, most_characters), SAMPLE_ROWS):
            if not isinstance(row, LogRow):
                faults.append(row)
            else:
                names.update(dict.fromkeys(path for path in expected if _has(row.fields, path)))
                names.update(dict.fromkeys(islice(_paths(row.fields), max(MOST_FIELDS - len(names), 0))))
                found = True
    except UnreadableLog:
        # Damage further on is reported when it is reached.
        if not found:
            raise
    if faults and not found:
        raise UnreadableLog(f"No record was found. Line {faults[0].number:,}: {faults[0].reason}")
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
