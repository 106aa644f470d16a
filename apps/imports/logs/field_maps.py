"""Where a foreign log keeps each fact, and how it spells names, counts and times."""

import hashlib
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

from django.core.exceptions import ValidationError

from apps.imports.logs.parser import BadValue
from apps.imports.text_files import heading_key

# Names, counts and durations, as logs and spreadsheets spell them.


_NOTHING = {"", "-", "null", "none", "nan", "n/a", "\\n"}
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '\u2019\xa0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,](\d+))?")
_FIGURES = re.compile(r"[\d\s.,:/+TZ-]{1,40}", re.ASCII)
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_TRUTH = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)


def is_nothing(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) < 20 and value.strip().lower() in _NOTHING
    return value is None or value != value


def shown(field: str, value: Any) -> str:
    """The field, with its value only if that is mere figures: a wrong column may be a prompt."""
    plain = isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 10**30)
    return f"`{field}` ({value})" if plain and _FIGURES.fullmatch(str(value)) else f"`{field}`"


def name(field: str, value: Any, longest: int = 100) -> str:
    if is_nothing(value):
        return ""
    text = str(value).strip() if isinstance(value, str | int) else "\n"
    if len(text) > longest or _NOT_TEXT.search(text):
        raise BadValue(f"`{field}` is not a name: one line of readable text, of at most {longest} characters.")
    return unicodedata.normalize("NFC", text)


def truth(field: str, value: Any) -> bool | None:
    if is_nothing(value):
        return None
    if isinstance(value, str | int) and (said := _TRUTH.get(str(value).strip().lower())) is not None:
        return said
    raise BadValue(f"`{field}` is neither true nor false.")


def count(field: str, value: Any) -> int | None:
    if type(value) is int and 0 <= value < 2**31:
        return value
    # Nobody counts in thousandths, so three digits after a mark are a group, unless they may be padding.
    if isinstance(value, str) and (grouped := _GROUPED.fullmatch(value.strip())) and not grouped[2]:
        if re.fullmatch(r"\d+\.000", grouped[0]):
            raise BadValue(f"{shown(field, value)} is ambiguous. Write counts with no separator and no decimals.")
        value = grouped[0].replace(grouped[1], "")
    figure = number(field, value)
    if figure is not None and not (figure.is_integer() and figure < 2**31):
        raise BadValue(f"{shown(field, value)} is not a whole number below {2**31:,}.")
    return None if figure is None else int(figure)


def number(field: str, value: Any, decimal_mark: str = "") -> float | None:
    if is_nothing(value):
        return None
    try:
        figure = float(_plain(field, value.strip(), decimal_mark) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        figure = math.nan
    if isinstance(value, bool) or not 0 <= figure < math.inf:
        raise BadValue(f"{shown(field, value)} is not a number from 0 up.")
    return figure


def _plain(field: str, text: str, decimal_mark: str) -> str:
    if not (grouped := _GROUPED.fullmatch(text)):
        return text.replace(",", ".")
    mark = grouped[1]
    if mark in ",." and text.count(mark) == 1 and not grouped[2]:
        if mark == "," and not decimal_mark:
            raise BadValue(f"{shown(field, text)} is ambiguous. Set `decimal_mark` to point or comma.")
        if mark == ("," if decimal_mark == "comma" else "."):
            return text.replace(",", ".")
    return text.replace(mark, "").replace(",", ".")


# Moments, as logs and spreadsheets spell them. What could mean two moments is refused, not guessed.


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
        if is_nothing(value):
            raise BadValue(f"`{field}` is missing.")
        try:
            if not isinstance(value, str) or _NUMBER.fullmatch(value := value.strip(" \t\xa0[]'")):
                return self._counted(field, value)
            moment = datetime.fromisoformat(value) if _ISO.fullmatch(value) else self._written(field, value)
            return (moment if moment.tzinfo else self._placed(field, value, moment)).astimezone(UTC)
        except (ValueError, OverflowError):
            raise BadValue(
                f"{shown(field, value)} is not a date with a time of day, such as 2026-03-01T09:30:00Z."
            ) from None

    def _counted(self, field: str, value: Any) -> datetime:
        figure = number(field, value, self.decimal_mark) or 0
        # From 2001 to 2286 no two units give the same figure.
        unit = self.unit or next((unit for unit, per in PER_SECOND.items() if 10**9 <= figure / per < 10**10), "")
        if not unit:
            raise BadValue(
                f"{shown(field, value)} is not counted from 1970. If it counts from the log's beginning, "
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
            raise BadValue(f"{shown(field, text)} is ambiguous. Set `date_order` to dmy, mdy or ymd.")
        part = dict(zip(order, (a, b, c), strict=True))
        return int(part["y"]), _month(part["m"]), int(part["d"])

    def _placed(self, field: str, text: str, moment: datetime) -> datetime:
        if self.zone is None:
            raise BadValue(f"{shown(field, text)} has no offset from UTC. Set `time_zone`.")
        placed = moment.replace(tzinfo=self.zone)
        if placed.utcoffset() != placed.replace(fold=1).utcoffset():
            raise BadValue(
                f"{shown(field, text)} is ambiguous, since clocks changed then in {self.zone}. Add its offset."
            )
        return placed


def _month(text: str) -> int:
    return _MONTHS.index(text[:3]) + 1 if text.isalpha() else int(text)


# Says where a foreign log keeps each fact, and how it spells it.


COLUMNS = {
    "time": "When the request arrived",
    "tenant": "Team",
    "model": "Model",
    "input_tokens": "Input tokens, with the cached ones",
    "output_tokens": "Output tokens",
    "cached_tokens": "Cached tokens",
    "id": "Request id",
    "key": "Key, or its SHA-256",
    "status": "HTTP status",
    "route": "Route",
    "stream": "Whether it was streamed",
    "ttft": "Time to first token",
    "duration": "Duration",
}
CHOICES = {
    "time_unit": tuple(PER_SECOND),
    "ttft_unit": tuple(PER_SECOND),
    "duration_unit": tuple(PER_SECOND),
    "date_order": ("dmy", "mdy", "ymd"),
    "decimal_mark": ("point", "comma"),
}
OTHERS = {
    "default_tenant": "Tenant, where a row names none",
    "default_model": "Model, where a row names none",
    "time_zone": "Time zone of times with no offset",
    "start": "The moment that times are counted from",
}
SETTINGS = (*COLUMNS, *OTHERS, *CHOICES)


@dataclass(frozen=True)
class FieldMap:
    """With no columns it only says how a known format's dates and numbers are spelt."""

    settings: Mapping[str, str]

    @classmethod
    def of(cls, given: Any, *, whole: bool = False) -> "FieldMap":
        """Raises `ValidationError` by setting."""
        if not isinstance(given, Mapping) or not all(isinstance(value, str) for value in given.values()):
            raise ValidationError('A field map is a JSON object of texts, such as {"time": "timestamp"}.')
        if unknown := sorted(given.keys() - set(SETTINGS)):
            raise ValidationError(f"A field map has no `{unknown[0][:50]}`. It has: {', '.join(SETTINGS)}.")
        made = cls({name: value for name in SETTINGS if (value := given.get(name, "").strip())})
        if faults := made._faults(whole):
            raise ValidationError(faults)
        return made

    def __getitem__(self, name: str) -> str:
        return self.settings.get(name, "")

    @cached_property
    def columns(self) -> dict[str, str]:
        return {name: self[name] for name in COLUMNS if self[name]}

    @property
    def fingerprint(self) -> str:
        """A map that reads other columns gives the same calls other ids."""
        return hashlib.sha256(ascii(self.columns).lower().encode()).hexdigest()[:16]

    def clock(self, usual_zone: tzinfo | None = None) -> Clock:
        zone = ZoneInfo(self["time_zone"]) if self["time_zone"] else usual_zone
        start = Clock(zone).read("start", self["start"]) if self["start"] else None
        return Clock(zone, self["date_order"], self["time_unit"], start, self["decimal_mark"])

    def _faults(self, whole: bool) -> dict[str, str]:
        faults = {
            name: f"Make `{name}` one of {', '.join(choices)}."
            for name, choices in CHOICES.items()
            if self[name] not in ("", *choices)
        }
        for name, value in self.settings.items():
            if len(value) > (100 if name == "default_tenant" else 200) or not value.isprintable():
                faults[name] = f"`{name}` is too long, or not readable text."
        if self["time_zone"] and not _is_zone(self["time_zone"]):
            faults["time_zone"] = "`time_zone` must name a time zone, such as UTC or Europe/Berlin."
        elif self["start"] and not self._start():
            faults["start"] = "Write `start` with its offset, such as 2026-03-01T09:30:00Z."
        for name, unit in {"start": "time_unit", "ttft": "ttft_unit", "duration": "duration_unit"}.items():
            if self[name] and not self[unit]:
                faults[unit] = f"With `{name}`, say which `{unit}` the log uses."
        if whole or self.columns or self["default_tenant"] or self["default_model"]:
            if not self["time"]:
                faults["time"] = "Say which field holds the `time`."
            if not self["tenant"] and not self["default_tenant"]:
                faults["tenant"] = "Say which field holds the `tenant`, or give a `default_tenant` for the whole log."
        return faults

    def _start(self) -> datetime | None:
        with suppress(BadValue):
            return self.clock().start
        return None


def _is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        return False
    return True


# Proposes a field map from a log's field names. A person confirms it, since names prove no units.


# The surest come first.
_NAMES = {
    "time": "start_time started_at request_time timestamp time ts created_at datetime date",
    "tenant": "tenant tenant_id team team_id team_name consumer customer project organization org_id",
    "model": "model model_name request_model model_id",
    "input_tokens": "input_tokens prompt_tokens context_tokens input_length tokens_in request_tokens",
    "output_tokens": "output_tokens completion_tokens generated_tokens output_length tokens_out response_tokens",
    "cached_tokens": "cached_tokens cached_input_tokens",
    "id": "request_id x_request_id id",
    "key": "api_key_hash key_hash api_key key_id key",
    "status": "status_code http_status response_code status",
    "route": "route path endpoint",
    "stream": "stream streamed streaming",
    "ttft": "ttft time_to_first_token first_token",
    "duration": "duration latency elapsed",
}
_UNITS = {"ms": "ms", "s": "s", "sec": "s", "seconds": "s", "us": "us", "ns": "ns"}


def suggest_field_map(paths: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in sorted(paths, key=lambda path: path.count(".")):
        found.setdefault(heading_key(path), path)
        # Deep down, `id` and `status` are more often something else's.
        if (leaf := heading_key(path.rpartition(".")[2])) not in ("id", "key", "status", "time"):
            found.setdefault(leaf, path)
    settings = {}
    for setting, names in _NAMES.items():
        endings = {"": ""} | (_UNITS if setting in ("time", "ttft", "duration") else {})
        keys = [(heading_key(name + ending), unit) for name in names.split() for ending, unit in endings.items()]
        if match := next(((found[key], unit) for key, unit in keys if key in found), None):
            settings[setting] = match[0]
            if match[1]:
                settings[f"{setting}_unit"] = match[1]
    return settings
