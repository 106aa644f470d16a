"""When a scheduled rotation happens. It does no I/O."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, tzinfo

WINDOW = timedelta(hours=4)
SLOT = timedelta(minutes=5)
# Owners hear of a rotation at least this long before it, unless that would take it past its deadline.
NOTICE = timedelta(days=2)
SHORTEST_NOTICE = timedelta(hours=1)
# Enough for a weekly window and the notice to fit before the deadline.
LOOK_AHEAD = timedelta(days=10)
# An overdue salt rotates within this time. A rotation that is this near is not planned again.
SOON = SHORTEST_NOTICE + WINDOW


@dataclass(frozen=True)
class Window:
    """Four hours from a local hour, on one day of the week or on all."""

    hour: int
    day: int | None
    zone: tzinfo

    def slots(self, start: datetime, end: datetime) -> Iterator[datetime]:
        day = start.astimezone(self.zone).date() - timedelta(days=1)
        while (opens := datetime.combine(day, time(self.hour), self.zone).astimezone(UTC)) <= end:
            if self.day in (None, day.weekday()):
                yield from (slot for n in range(WINDOW // SLOT) if start <= (slot := opens + n * SLOT) <= end)
            day += timedelta(days=1)


def plan(window: Window, *, now: datetime, deadline: datetime, taken: Collection[datetime]) -> datetime:
    """The slot, as far as may be from those `taken` by tenants on the same pools, so that they go cold apart.

    The deadline beats the notice and the window, or an owner could put it off for ever by moving the window.
    """
    slots = (
        list(window.slots(max(now + NOTICE, deadline - timedelta(days=7)), deadline))
        or list(window.slots(now + SHORTEST_NOTICE, deadline))
        or _last_slots(now + SHORTEST_NOTICE, deadline)
    )

    booked = sorted(taken)

    def merit(slot: datetime) -> tuple[int, timedelta, datetime]:
        first, last = bisect_left(booked, slot), bisect_right(booked, slot)
        distances = [abs(slot - other) for other in booked[max(first - 1, 0) : first + 1]]
        # An hour apart is as good as any more, and then the latest slot gets the most out of the salt.
        return first - last, min([timedelta(hours=1), *distances]), slot

    return max(slots, key=merit)


def _last_slots(earliest: datetime, deadline: datetime) -> list[datetime]:
    start = max(earliest, deadline - WINDOW)
    slots = [start + n * SLOT for n in range(WINDOW // SLOT)]
    return [slot for slot in slots if slot <= deadline] or slots
