"""What goes into an allocation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from typing import NamedTuple

from apps.chargeback.kinds import Basis, Category, Idle, Method

DAY = timedelta(days=1)

# For uncached input, cached input and output.
PerToken = tuple[Decimal, Decimal, Decimal]
USUAL_WEIGHTS: PerToken = (Decimal(1), Decimal("0.1"), Decimal(4))


@dataclass(frozen=True)
class Period:
    """The days of one month that are billed, each with its hours, and the currency's smallest amount."""

    hours: Mapping[date, Decimal]
    unit: Decimal

    @classmethod
    def between(cls, first: date, last: date, zone: tzinfo, unit: Decimal) -> "Period":
        def midnight(day: date) -> datetime:
            return datetime.combine(day, time.min, zone).astimezone(UTC)

        days = [first + number * DAY for number in range((last - first).days + 1)]
        seconds = {day: int((midnight(day + DAY) - midnight(day)).total_seconds()) for day in days}
        return cls({day: Decimal(length) / 3600 for day, length in seconds.items()}, unit)


@dataclass(frozen=True)
class Cost:
    name: str
    basis: Basis
    # For one accelerator's hour, for a month, or in all.
    amount: Decimal
    starts_on: date
    ends_on: date | None = None
    accelerators: int = 1
    months: int = 1
    category: Category = Category.OTHER


@dataclass(frozen=True)
class Plan:
    """How a pool is charged on one day. Days in a row that have the same plan are settled together."""

    method: Method = Method.RATE_CARD
    idle: Idle = Idle.KEPT
    # In millions of weighted tokens an hour.
    capacity: Decimal = Decimal(0)
    weights: PerToken = USUAL_WEIGHTS
    # Whose a dedicated pool is. Empty while it stands vacant.
    tenant: str = ""
    cost_centre: str = ""


@dataclass(frozen=True)
class PoolFacts:
    slug: str
    costs: Sequence[Cost]
    plans: Mapping[date, Plan]


class Use(NamedTuple):
    """One tenant's day on one model of one pool."""

    # Empty if the logs name a tenant that does not exist.
    tenant: str
    cost_centre: str
    pool: str
    model: str
    day: date
    # Uncached input, cached input and output.
    tokens: tuple[int, int, int]
    # For a million tokens. None if no rate covers the day.
    prices: PerToken | None
