"""The log that our gateways write. Its ids are the live feed's, so the two can overlap freely."""

import re
from typing import Any

import msgspec

from apps.usage.importing.formats import values
from apps.usage.importing.formats.calls import Call
from apps.usage.importing.formats.times import Clock
from apps.usage.importing.reading.rows import BadValue, Fields
from tenancy_gateway.record import UsageRecord

FIELDS = UsageRecord.__struct_fields__
SIGNS = {"id", "time", "gateway", "outcome"}

_COUNTS = ("status", "input_tokens", "cached_tokens", "output_tokens", "salt_version")
_TRUTHS = ("stream", "estimated", "sent_salt", "probe")


def read(row: Fields, clock: Clock) -> Call:
    given = {name: value for name in FIELDS if (value := row.get(name)) not in (None, "")}
    facts: dict[str, Any] = {name: _value(name, value, clock) for name, value in given.items()}
    try:
        # A call that was refused early has no route.
        return Call(msgspec.convert({"route": ""} | facts, UsageRecord), complete=True)
    except msgspec.ValidationError as error:
        # Its message may quote the value.
        field = re.search(r"(\w+)`$", str(error))
        raise BadValue(f"`{field[1] if field else 'id'}` is missing, or is not what a gateway writes there.") from None


def _value(name: str, value: Any, clock: Clock) -> Any:
    if name == "time":
        return clock.read(name, value)
    if name in _COUNTS:
        return values.count(name, value)
    if name in _TRUTHS:
        return bool(values.truth(name, value))
    if name.endswith("_ms"):
        return values.number(name, value, clock.decimal_mark)
    return values.name(name, value, longest=200)
