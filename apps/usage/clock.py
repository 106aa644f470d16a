"""Hours, days and months in the billing time zone, and how people and scripts write them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from django.core.exceptions import ValidationError
from django.utils import timezone

# Hours are counted from the day's midnight, not from UTC's, so that none straddles two days or two prices, even in a
# zone whose offset is not a whole hour. Moments are returned in UTC, where arithmetic is exact.


HOUR = timedelta(hours=1)
DAY = timedelta(days=1)


def day_of(moment: datetime, zone: tzinfo | None = None) -> date:
    return moment.astimezone(zone or timezone.get_default_timezone()).date()


def today() -> date:
    return day_of(timezone.now())


def midnight(day: date, zone: tzinfo | None = None) -> datetime:
    return datetime.combine(day, time.min, zone or timezone.get_default_timezone()).astimezone(UTC)


def floor_day(moment: datetime) -> datetime:
    return midnight(day_of(moment))


def ceil_day(moment: datetime) -> datetime:
    start = floor_day(moment)
    return start if start >= moment else next_day(moment)


def next_day(moment: datetime) -> datetime:
    return midnight(day_of(moment) + DAY)


def floor_hour(moment: datetime) -> datetime:
    start = floor_day(moment)
    return start + (moment - start) // HOUR * HOUR


def ceil_hour(moment: datetime) -> datetime:
    start = floor_hour(moment)
    return start if start >= moment else next_hour(start)


def next_hour(hour: datetime) -> datetime:
    # A day's last hour is short where clocks have changed by half an hour.
    return min(hour + HOUR, next_day(hour))


def hours(start: datetime, end: datetime) -> list[datetime]:
    """When each hour starts that has any part in the span."""
    found = [floor_hour(start)]
    while (following := next_hour(found[-1])) < end:
        found.append(following)
    return found


def utc_day(moment: datetime) -> date:
    """Raw records are partitioned by this one."""
    return moment.astimezone(UTC).date()


def utc_hour(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0)


def utc_midnight(day: date) -> datetime:
    return datetime.combine(day, time.min, UTC)


def month_days(day: date) -> tuple[date, date]:
    """The first day of this day's month, and of the next."""
    first = day.replace(day=1)
    return first, (first + 31 * DAY).replace(day=1)


def month_span(day: date) -> tuple[datetime, datetime]:
    first, following = month_days(day)
    return midnight(first), midnight(following)


# Months and moments, as people and scripts write them.


# Wide enough for "everything", and clear of the years in which date arithmetic overflows.
_YEARS = range(1900, 3001)
# A + that was not percent-encoded reaches us as a space.
_LOST_PLUS = re.compile(r"(?<=\d)([T ][\d:.,]+) (?=\d\d(:?\d\d)?\Z)")


def parse_month(text: str) -> date:
    if not (match := re.fullmatch(r"(\d{4})-(0[1-9]|1[0-2])", text.strip())):
        raise ValidationError("Write the month as YYYY-MM, such as 2026-03.")
    _check_year(int(match[1]))
    return date(int(match[1]), int(match[2]), 1)


def parse_moment(text: str, *, end_of_day: bool = False, zone: tzinfo | None = None) -> datetime:
    """A date stands for its start or its end. A time with no offset is in `zone`, by default the billing one."""
    parsed = _date_or_time(_LOST_PLUS.sub(r"\1+", text.strip()))
    _check_year(parsed.year)
    if not isinstance(parsed, datetime):
        return midnight(parsed + DAY if end_of_day else parsed, zone)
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
