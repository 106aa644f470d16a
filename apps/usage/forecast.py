"""Where a month's spend is heading, if the coming days are like the recent ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from statistics import mean

from apps.usage import clock

# Two of each weekday.
BASIS_DAYS = 14


@dataclass(frozen=True)
class Forecast:
    # What the month will have cost by the end of today, and of each day after it.
    by_day: dict[date, Decimal]
    # How many whole days it rests on.
    basis_days: int

    @property
    def month_end(self) -> Decimal:
        return self.by_day[max(self.by_day)]

    def reaches(self, budget: Decimal) -> date | None:
        return next((day for day, spent in self.by_day.items() if spent >= budget), None)


def first_day_needed(now: datetime) -> date:
    """One before the basis, to tell a tenant that is new from one that is not."""
    today = clock.day_of(now)
    return min(today.replace(day=1), today - (BASIS_DAYS + 1) * clock.DAY)


def forecast(costs: Mapping[date, Decimal], now: datetime) -> Forecast | None:
    """`costs` has each day with a call, from `first_day_needed` on. None until one whole day has passed.

    Working days and weekends are averaged apart. The day of the first call is left out, being only part of one.
    """
    today = clock.day_of(now)
    first_call = min(costs, default=today)
    basis = [day for back in range(1, BASIS_DAYS + 1) if (day := today - back * clock.DAY) > first_call]
    if not basis:
        return None

    def usual(day: date) -> Decimal:
        alike = [each for each in basis if _is_weekend(each) == _is_weekend(day)]
        return mean(costs.get(each, Decimal(0)) for each in alike or basis)

    first, following = clock.month_days(today)
    left_today = Decimal((clock.next_day(now) - now) / (clock.next_day(now) - clock.floor_day(now)))
    spent = sum((cost for day, cost in costs.items() if first <= day <= today), usual(today) * left_today)
    by_day = {today: spent}
    for ahead in range(1, (following - today).days):
        day = today + ahead * clock.DAY
        by_day[day] = spent = spent + usual(day)
    return Forecast(by_day, len(basis))


def _is_weekend(day: date) -> bool:
    return day.weekday() >= 5
