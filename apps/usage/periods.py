"""The periods that a page offers, and the steps that its charts divide them into."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property

from django.db import models
from django.utils import dateformat, timezone

from apps.usage import clock


@dataclass(frozen=True)
class Window:
    start: datetime
    end: datetime
    hourly: bool = False

    @classmethod
    def month(cls, day: date) -> "Window":
        return cls(*clock.month_span(day))

    @property
    def step(self) -> timedelta:
        return clock.HOUR if self.hourly else clock.DAY

    @cached_property
    def steps(self) -> list[datetime]:
        """When each starts. A clock change makes some longer or shorter than `step`."""
        following = clock.next_hour if self.hourly else clock.next_day
        steps = [self.start]
        while (step := following(steps[-1])) < self.end:
            steps.append(step)
        return steps

    def label(self, step: datetime) -> str:
        local = step.astimezone(timezone.get_default_timezone())
        return dateformat.format(local, "j M Y, H:i T" if self.hourly else "j M Y")


class Period(models.TextChoices):
    DAY = "24h", "24 hours"
    WEEK = "7d", "7 days"
    THIS_MONTH = "this-month", "This month"
    LAST_MONTH = "last-month", "Last month"
    TWO_MONTHS = "60d", "60 days"

    def window(self, now: datetime) -> Window:
        """The hour or day that is under way counts as one."""
        today, hour_end = clock.day_of(now), clock.next_hour(clock.floor_hour(now))
        match self:
            case Period.DAY:
                return Window(clock.floor_hour(now - 23 * clock.HOUR), hour_end, hourly=True)
            case Period.WEEK:
                return Window(clock.midnight(today - 6 * clock.DAY), hour_end, hourly=True)
            case Period.THIS_MONTH:
                return Window.month(today)
            case Period.LAST_MONTH:
                return Window.month(today.replace(day=1) - clock.DAY)
            case Period.TWO_MONTHS:
                return Window(clock.midnight(today - 59 * clock.DAY), clock.next_day(now))
