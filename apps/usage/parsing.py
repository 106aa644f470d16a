"""Months and moments, as people and scripts write them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, tzinfo

from django.core.exceptions import ValidationError
from django.utils import timezone

from apps.usage import clock

# Wide enough for "everything", and clear of the years in which date arithmetic overflows.
_YEARS = range(1900, 3001)
# A + that was not percent-encoded reaches us as a space.
_LOST_PLUS = re.compile(r"(?<=\d)([T ][\d:.,]+) (?=\d\d(:?\d\d)?\Z)")


def month(text: str) -> date:
    if not (match := re.fullmatch(r"(\d{4})-(0[1-9]|1[0-2])", text.strip())):
        raise ValidationError("Write the month as YYYY-MM, such as 2026-03.")
    _check_year(int(match[1]))
    return date(int(match[1]), int(match[2]), 1)


def moment(text: str, *, end_of_day: bool = False, zone: tzinfo | None = None) -> datetime:
    """A date stands for its start or its end. A time with no offset is in `zone`, by default the billing one."""
    parsed = _date_or_time(_LOST_PLUS.sub(r"\1+", text.strip()))
    _check_year(parsed.year)
    if not isinstance(parsed, datetime):
        return clock.midnight(parsed + clock.DAY if end_of_day else parsed, zone)
    zone = parsed.tzinfo or zone or timezone.get_default_timezone()
    return parsed.replace(tzinfo=zone).astimezone(UTC)


def _date_or_time(text: str) -> date:
    for kind in (date, datetime):
        with suppress(ValueError):
            return kind.fromisoformat(text)
    raise ValidationError("Write a date such as 2026-03-01, or a time such as 2026-03-01T09:30:00Z.")


def _check_year(year: int) -> None:
    if year not in _YEARS:
        raise ValidationError(f"The year must be from {_YEARS[0]} to {_YEARS[-1]}.")
