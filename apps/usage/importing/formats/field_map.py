"""Says where a foreign log keeps each fact, and how it spells it."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

from django.core.exceptions import ValidationError

from apps.usage.importing.formats.times import PER_SECOND, Clock
from apps.usage.importing.reading.rows import BadValue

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
