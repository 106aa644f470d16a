"""Hours, days and months in the billing time zone.

Hours are counted from the day's midnight, not from UTC's, so that none straddles two days or two prices,
even in a zone whose offset is not a whole hour. Moments are returned in UTC, where arithmetic is exact.
"""

from datetime import UTC, date, datetime, time, timedelta, tzinfo

from django.utils import timezone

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
