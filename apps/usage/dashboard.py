"""The figures behind a tenant's Usage tab."""

from datetime import datetime
from functools import cached_property

from django.utils import timezone

from apps.catalog.prices import PriceList
from apps.tenants.models import Tenant
from apps.usage import clock, queries
from apps.usage.costs import TenantCost
from apps.usage.periods import Period, Window
from apps.usage.totals import Summary

# For each step of a window. None where there was no call.
Steps = list[Summary | None]


class Dashboard:
    def __init__(self, tenant: Tenant, period: Period) -> None:
        self.tenant = tenant
        self.period = period
        self.now = timezone.now()
        self.window = period.window(self.now)
        # A budget is for a month, whatever the period.
        self.month = self.window if period is Period.LAST_MONTH else Period.THIS_MONTH.window(self.now)
        # Read before the figures, so that a call that lands in between is picked up by the next poll.
        self.calls_ever = queries.calls_ever(tenant.slug)

    @property
    def version(self) -> str:
        """Changes with each call, and each hour as the window moves on."""
        return f"{self.calls_ever}-{clock.floor_hour(self.now):%Y%m%d%H}"

    @cached_property
    def steps(self) -> Steps:
        return self._read(self.window)

    @cached_property
    def month_steps(self) -> Steps:
        return self.steps if self.month == self.window else self._read(self.month)

    @cached_property
    def total(self) -> Summary:
        return Summary.of(*filter(None, self.steps))

    @cached_property
    def month_total(self) -> Summary:
        return Summary.of(*filter(None, self.month_steps))

    @cached_property
    def spend(self) -> TenantCost:
        top_ups = self.tenant.top_ups.in_month(clock.day_of(self.month.start))
        return TenantCost(self.tenant, self.month_total, top_ups.get(self.tenant.slug))

    @property
    def misses_objective(self) -> bool:
        objective, p95 = self.tenant.ttft_objective_ms, self.total.ttft.p95
        return objective is not None and p95 is not None and p95 > objective

    @cached_property
    def _prices(self) -> PriceList:
        return PriceList.load()

    def _read(self, window: Window) -> Steps:
        slug = self.tenant.slug
        found: dict[datetime, Summary]
        if window.hourly:
            found = queries.by_hour(slug, window.start, window.end, self._prices)
        else:
            days = queries.by_day(slug, clock.day_of(window.start), clock.day_of(window.end), self._prices)
            found = {clock.midnight(day): usage for day, usage in days.items()}
        return [usage if (usage := found.get(step)) and usage.calls else None for step in window.steps]
