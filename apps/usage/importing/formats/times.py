"""Moments, as logs and spreadsheets spell them. What could mean two moments is refused, not guessed."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from apps.usage.importing.formats import values
from apps.usage.importing.reading.rows import BadValue

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NUMBER = re.compile(r"\d+([.,]\d+)?([eE]\+?\d+)?|\d{1,3}([,. '\xa0\u202f]\d{3}){2,}([.,]\d+)?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.,+Z-]*|\d{8}T\d{4}[\d.,+Z-]*")
_WRITTEN = re.compile(
    r"""
    (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    (?P<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.\ ]+(?P<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/.,\ ]+(?P<c>\d{1,4})
    (?:\ at\ |[t:,\ ]+)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>[.,]\d+)?)?
    \ ?(?P<half>[ap]m)?\ ?(?P<utc>z|utc|gmt)?(?P<offset>[+-]\d\d(?::?\d\d)?)?(?:\ utc)?
    """,
    re.VERBOSE | re.ASCII,
)


@dataclass(frozen=True)
class Clock:
    """How one log writes time."""

    zone: tzinfo | None = None
    date_order: str = ""
    unit: str = ""
    # Where times are counted from, if not from 1970.
    start: datetime | None = None
    decimal_mark: str = ""

    def read(self, field: str, value: Any) -> datetime:
        if values.is_nothing(value):
            raise BadValue(f"`{field}` is missing.")
        try:
            if not isinstance(value, str) or _NUMBER.fullmatch(value := value.strip(" \t\xa0[]'")):
                return self._counted(field, value)
            moment = datetime.fromisoformat(value) if _ISO.fullmatch(value) else self._written(field, value)
            return (moment if moment.tzinfo else self._placed(field, value, moment)).astimezone(UTC)
        except (ValueError, OverflowError):
            raise BadValue(
                f"{values.shown(field, value)} is not a date with a time of day, such as 2026-03-01T09:30:00Z."
            ) from None

    def _counted(self, field: str, value: Any) -> datetime:
        figure = values.number(field, value, self.decimal_mark) or 0
        # From 2001 to 2286 no two units give the same figure.
        unit = self.unit or next((unit for unit, per in PER_SECOND.items() if 10**9 <= figure / per < 10**10), "")
        if not unit:
            raise BadValue(
                f"{values.shown(field, value)} is not counted from 1970. If it counts from the log's beginning, "
                "set `start` and `time_unit`."
            )
        return (self.start or EPOCH) + timedelta(seconds=figure / PER_SECOND[unit])

    def _written(self, field: str, text: str) -> datetime:
        if len(text) > 80 or not (parts := _WRITTEN.fullmatch(" ".join(text.lower().split()))):
            raise ValueError
        year, month, day = self._date(field, text, parts["a"], parts["b"], parts["c"])
        hour = int(parts["hour"])
        if parts["half"]:
            hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
        clock = f"{hour:02}:{parts['minute']}:{parts['second'] or '00'}{parts['fraction'] or ''}"
        offset = parts["offset"] or ("Z" if parts["utc"] else "")
        return datetime.fromisoformat(f"{year + 2000 if year < 100 else year}-{month:02}-{day:02}T{clock}{offset}")

    def _date(self, field: str, text: str, a: str, b: str, c: str) -> tuple[int, int, int]:
        if a.isalpha():
            return int(c), _month(a), int(b)
        if len(a) == 4:
            return int(a), _month(b), int(c)
        order = "dmy" if b.isalpha() else self.date_order
        if not order and len(c) == 4 and (a == b or max(int(a), int(b)) > 12):
            order = "mdy" if int(b) > 12 else "dmy"
        if not order:
            raise BadValue(f"{values.shown(field, text)} is ambiguous. Set `date_order` to dmy, mdy or ymd.")
        part = dict(zip(order, (a, b, c), strict=True))
        return int(part["y"]), _month(part["m"]), int(part["d"])

    def _placed(self, field: str, text: str, moment: datetime) -> datetime:
        if self.zone is None:
            raise BadValue(f"{values.shown(field, text)} has no offset from UTC. Set `time_zone`.")
        placed = moment.replace(tzinfo=self.zone)
        if placed.utcoffset() != placed.replace(fold=1).utcoffset():
            raise BadValue(
                f"{values.shown(field, text)} is ambiguous, since clocks changed then in {self.zone}. Add its offset."
            )
        return placed


def _month(text: str) -> int:
    return _MONTHS.index(text[:3]) + 1 if text.isalpha() else int(text)
