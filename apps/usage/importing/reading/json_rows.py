"""JSON Lines, and JSON documents of any length: an array of records, or pages of an API with them under `data`."""

import json
import re
from typing import Any

from apps.common.reading.encodings import without_noise
from apps.usage.importing.reading.rows import (
    TOO_LARGE,
    BadValue,
    Fault,
    Row,
    Rows,
    Unreadable,
    parse_json,
    too_large,
)
from apps.usage.importing.reading.text import Text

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
            yield Fault(number, TOO_LARGE)
        elif line := without_noise(line).strip("\0 \t\n\xa0"):
            try:
                value = parse_json(line.removesuffix(","))
            except BadValue as error:
                yield Fault(number, str(error))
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
                raise Unreadable(f"Record {number:,} never ends: the JSON is cut short or broken there.") from None
            yield Fault(number, str(error))


def _row(number: int, value: Any) -> Row | Fault:
    return Row(number, value) if isinstance(value, dict) else Fault(number, "Not a JSON object.")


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
