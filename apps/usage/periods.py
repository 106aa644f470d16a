"""The periods that a page offers, and the steps that its charts divide them into."""

from bisect import bisect_right
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

from django.db import models
from django.utils import dateformat, timezone

from apps.usage import clock

LONGEST_BY_THE_HOUR = timedelta(days=8)


@dataclass(frozen=True)
class Window:
    """Whole hours, as the roll-ups count them, shown in any time zone."""

    start: datetime
    end: datetime
    hourly: bool = False
    zone: ZoneInfo = field(default_factory=timezone.get_default_timezone)

    @classmethod
    def between(cls, start: datetime, end: datetime, zone: ZoneInfo) -> "Window":
        """The hours that begin in the span."""
        return cls(clock.ceil_hour(start), clock.ceil_hour(end), end - start <= LONGEST_BY_THE_HOUR, zone)

    @classmethod
    def month(cls, day: date) -> "Window":
        """In the billing time zone."""
        return cls(*clock.month_span(day))

    @property
    def step(self) -> timedelta:
        return clock.HOUR if self.hourly else clock.DAY

    @property
    def step_name(self) -> str:
        return "hour" if self.hourly else "day"

    @cached_property
    def steps(self) -> list[datetime]:
        """When each starts. A clock change makes some longer or shorter than `step`."""
        steps = [self.start]
        while (step := self.after(steps[-1])) < self.end:
            steps.append(step)
        return steps

    def after(self, step: datetime) -> datetime:
        if self.hourly:
            return clock.next_hour(step)
        return clock.ceil_hour(clock.midnight(clock.day_of(step, self.zone) + clock.DAY, self.zone))

    def index(self, moment: datetime) -> int:
        return bisect_right(self.steps, moment) - 1

    def part(self, first: int, last: int) -> "Window":
        """These steps, both included."""
        return Window(self.steps[first], min(self.after(self.steps[last]), self.end), self.hourly, self.zone)

    def label(self, step: datetime) -> str:
        return self.write(step, "j M Y, H:i T" if self.hourly else "j M Y")

    def write(self, moment: datetime, form: str = "j M, H:i") -> str:
        return dateformat.format(moment.astimezone(self.zone), form)

    @property
    def minutes_past(self) -> int:
        """Where hours begin on the viewer's clock, if that differs from the billing zone's by part of an hour."""
        return self.start.astimezone(self.zone).minute

    @property
    def first_day(self) -> date:
        return clock.day_of(self.start, self.zone)

    @property
    def last_day(self) -> date:
        return clock.day_of(self.end - clock.HOUR, self.zone)

    @property
    def in_words(self) -> str:
        first, last = (dateformat.format(day, "j M") for day in (self.first_day, self.last_day))
        if not self.hourly:
            return f"on {first}" if first == last else f"from {first} to {last}"
        if first == last:
            return f"on {first} from {self.write(self.start, 'H:i')} to {self.write(self.end, 'H:i')}"
        return f"from {self.write(self.start)} to {self.write(self.end)}"


class Period(models.TextChoices):
    TODAY = "today", "Today"
    DAY = "24h", "24 hours"
    WEEK = "7d", "7 days"
    THIRTY_DAYS = "30d", "30 days"
    THIS_MONTH = "this-month", "This month"
    LAST_MONTH = "last-month", "Last month"
    TWO_MONTHS = "60d", "60 days"

    def window(self, now: datetime, zone: ZoneInfo | None = None) -> Window:
        """The hour or day that is under way counts as one."""
        zone = zone or timezone.get_default_timezone()
        hour = clock.floor_hour(now)
        today = clock.day_of(hour, zone)
        days = (today, today + clock.DAY)
        match self:
            case Period.DAY:
                return Window.between(clock.floor_hour(now - 23 * clock.HOUR), clock.next_hour(hour), zone)
            case Period.WEEK:
                return Window.between(clock.midnight(today - 6 * clock.DAY, zone), clock.next_hour(hour), zone)
            case Period.THIRTY_DAYS:
                days = (today - 29 * clock.DAY, today + clock.DAY)
            case Period.TWO_MONTHS:
                days = (today - 59 * clock.DAY, today + clock.DAY)
            case Period.THIS_MONTH:
                days = clock.month_days(today)
            case Period.LAST_MONTH:
                days = clock.month_days(today.replace(day=1) - clock.DAY)
        return Window.between(clock.midnight(days[0], zone), clock.midnight(days[1], zone), zone)
