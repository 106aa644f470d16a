"""How far back the raw records reach."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property

from django.utils import timezone

from apps.usage import clock
from apps.usage.models import DroppedDay, Retention


@dataclass(frozen=True)
class Horizon:
    """Days are UTC days, like the partitions."""

    # Retention keeps this day and later ones.
    first_day: date = date.min
    # A longer retention does not bring these back.
    dropped: frozenset[date] = frozenset()

    @classmethod
    def load(cls) -> "Horizon":
        return cls(
            first_day_kept(Retention.current().days), frozenset(DroppedDay.objects.values_list("day", flat=True))
        )

    def objection(self, time: datetime) -> str:
        """Why a record of this time can no longer be taken, or nothing."""
        if time >= self._open_from:
            return ""
        day = clock.utc_day(time)
        if day in self.dropped:
            return (
                f"`time` is on {day} (UTC), whose request records were dropped, so this one cannot be told from a"
                " repeat. That day's totals are final. Bill anything that they lack as an adjustment."
            )
        if day < self.first_day:
            return (
                f"`time` is before {self.first_day} (UTC), the first day whose request records are kept."
                " Have security lengthen the retention, then import this record again."
            )
        return ""

    def is_whole(self, start: datetime, end: datetime) -> bool:
        """Whether every record that was counted in the span is still there."""
        first, last = clock.utc_day(start), clock.utc_day(end - timedelta.resolution)
        return start >= end or not any(first <= day <= last for day in self.dropped)

    @cached_property
    def _open_from(self) -> datetime:
        """Nearly every record is later than this, which one comparison tells."""
        return clock.utc_midnight(max([self.first_day, *(day + clock.DAY for day in self.dropped)]))


def first_day_kept(retention_days: int | None) -> date:
    """No record goes before it is that many days old."""
    return clock.utc_day(timezone.now()) - retention_days * clock.DAY if retention_days else date.min
