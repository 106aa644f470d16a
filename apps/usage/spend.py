"""A tenant's month against its budget. It takes no filter, and its days are those of the billing time zone."""

from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from itertools import accumulate

from apps.tenants.models import Tenant
from apps.usage import clock
from apps.usage.forecast import first_day_needed, forecast
from apps.usage.periods import Window
from apps.usage.reading import Reader, Selection
from apps.usage.totals import Summary


def budget_with(top_ups: Mapping[str, Decimal], tenant: Tenant) -> Decimal | None:
    """`top_ups` are one month's, by slug. A tenant with no budget has none to top up."""
    return tenant.monthly_budget and tenant.monthly_budget + top_ups.get(tenant.slug, 0)


class Spend:
    def __init__(self, tenant: Tenant, month: date, now: datetime) -> None:
        self.window = Window.month(month)
        self.days = [clock.day_of(step) for step in self.window.steps]
        self.today = clock.day_of(now)
        under_way = self.today in self.days
        read = Window(clock.midnight(first_day_needed(now)), self.window.end) if under_way else self.window
        steps = zip(read.steps, Reader(Selection(tenant.slug)).series(read), strict=True)
        usage = {clock.day_of(step): each for step, each in steps if each}

        self._costs = {day: each.cost for day, each in usage.items()}
        self.total = Summary.of(*(usage[day] for day in self.days if day in usage))
        self.budget = budget_with(tenant.top_ups.in_month(month), tenant)
        self.forecast = forecast(self._costs, now) if under_way and self.spent is not None else None

    @property
    def month(self) -> date:
        return self.days[0]

    @property
    def spent(self) -> Decimal | None:
        return self.total.known_cost

    @property
    def budget_used(self) -> Decimal | None:
        """In per cent."""
        return self.spent * 100 / self.budget if self.budget and self.spent is not None else None

    @property
    def runs_out_on(self) -> date | None:
        """By the forecast, if it has not already."""
        if self.forecast and self.budget and self.total.cost < self.budget:
            return self.forecast.reaches(self.budget)
        return None

    @property
    def so_far(self) -> list[Decimal | None]:
        """By the end of each day."""
        running = accumulate(self._costs.get(day, Decimal(0)) for day in self.days)
        known = self.spent is not None
        return [spent if known and day <= self.today else None for day, spent in zip(self.days, running, strict=True)]

    @property
    def expected(self) -> list[Decimal | None]:
        return [self.forecast.by_day.get(day) if self.forecast else None for day in self.days]
