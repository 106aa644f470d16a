from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from django.db.models import Q
from django.utils import timezone


@dataclass(frozen=True)
class Period:
    """From `start` up to, but not including, `end`."""

    start: datetime
    end: datetime

    @classmethod
    def of_day(cls, day: date) -> "Period":
        midnights = (timezone.make_aware(datetime.combine(each, time.min)) for each in (day, day + timedelta(days=1)))
        return cls(*midnights)

    def __bool__(self) -> bool:
        return self.start < self.end

    def clip(self, start: datetime, *ends: datetime | None) -> "Period":
        """The part from `start` to the earliest of `ends`. An end that is None has not come."""
        return Period(max(self.start, start), min([self.end, *filter(None, ends)]))

    def without(self, holes: Iterable[tuple[datetime, datetime | None]]) -> list["Period"]:
        parts = [self]
        for start, end in holes:
            parts = [side for part in parts for side in (part.clip(part.start, start), part.clip(end or part.end))]
            parts = [part for part in parts if part]
        return parts

    def holds(self, moment: str) -> Q:
        return Q(**{f"{moment}__gte": self.start, f"{moment}__lt": self.end})

    def overlaps(self, began: str, *ended: str) -> Q:
        """For what began before the period's end, and had not ended, in any of these ways, by its start."""
        still_on = (Q(**{name: None}) | Q(**{f"{name}__gte": self.start}) for name in ended)
        return Q(*still_on, **{f"{began}__lt": self.end})
