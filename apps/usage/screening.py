"""Which records can be counted. One that PostgreSQL refused would stop its whole batch, on every retry."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from operator import attrgetter

from apps.usage.horizon import Horizon
from tenancy_gateway.record import UsageRecord

EARLIEST = datetime(2020, 1, 1, tzinfo=UTC)
CLOCK_SKEW = timedelta(days=1)

_INTEGER = 2**31 - 1
_WEEK_MS = 7 * 24 * 3600 * 1000
_GREATEST = {
    "status": 999,
    "duration_ms": _WEEK_MS,
    "ttft_ms": _WEEK_MS,
    "input_tokens": _INTEGER,
    "cached_tokens": _INTEGER,
    "output_tokens": _INTEGER,
    "salt_version": _INTEGER,
}
# Four of these and the start of `cause` share an index entry, which holds about 2,700 bytes.
_LONGEST = {"tenant": 100, "key": 100, "model": 200, "pool": 100, "gateway": 200, "route": 200, "cause": 200}
_LONGEST["endpoint"] = 300
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")

_names = attrgetter(*_LONGEST)


def objection(record: UsageRecord, now: datetime, horizon: Horizon | None = None) -> str:
    """Why the record cannot be counted, or nothing. With a `horizon`, retention is a reason too."""
    if record.time.tzinfo is None:
        return "`time` has no offset from UTC."
    if record.time < EARLIEST or record.time - now > CLOCK_SKEW:
        return f"`time` is before {EARLIEST.year} or over a day ahead. Check the gateway's clock."
    for name, greatest in _GREATEST.items():
        number = getattr(record, name)
        # Written this way round so that NaN fails too.
        if number is not None and not 0 <= number <= greatest:
            return f"`{name}` is not between 0 and {greatest}."
    try:
        _check_names(_names(record))
    except ValueError as error:
        return str(error)
    return horizon.objection(record.time) if horizon else ""


# The same few names come again and again. It raises so that the cache holds none that is too long.
@lru_cache(4096)
def _check_names(texts: tuple[str, ...]) -> None:
    for (name, longest), text in zip(_LONGEST.items(), texts, strict=True):
        if len(text) > longest:
            raise ValueError(f"`{name}` is longer than {longest} characters.")
        if _UNSTORABLE.search(text):
            raise ValueError(f"`{name}` holds a NUL or broken Unicode.")
