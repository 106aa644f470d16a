"""What each tenant cost in a month: the running figure, not a statement."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from apps.tenants.models import CostCentres, Tenant
from apps.usage import selectors
from apps.usage.spend import Budgets
from apps.usage.totals import Summary


@dataclass(frozen=True)
class TenantCost:
    """One tenant's month."""

    tenant: Tenant
    usage: Summary
    budget: Decimal | None
    # As they held in turn, with an empty one for days that had none.
    held: list[str]

    @property
    def cost_centre(self) -> str:
        return self.held[-1]

    @property
    def cost_centres(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self.held)))

    @property
    def budget_used(self) -> Decimal | None:
        """In per cent. None without a budget or a known cost."""
        if self.budget is None or self.usage.known_cost is None:
            return None
        return self.usage.cost * 100 / self.budget


@dataclass(frozen=True)
class MonthCosts:
    month: date
    # The dearest first.
    rows: list[TenantCost]
    total: Summary
    # Usage under a name that no tenant has. It is in neither the rows nor the total.
    unattributed: Summary

    @property
    def name(self) -> str:
        return f"{self.month:%Y-%m}"


def month_costs(month: date, tenants: Iterable[Tenant]) -> MonthCosts:
    """An offboarded tenant is listed only for months in which it made calls."""
    usage, budgets, cost_centres = selectors.month_by_tenant(month), Budgets(month), CostCentres()
    rows = [
        TenantCost(
            tenant, usage.get(tenant.slug, Summary()), budgets.of(tenant), cost_centres.in_month(tenant.slug, month)
        )
        for tenant in tenants
        if tenant.slug in usage or not tenant.offboarded
    ]
    rows.sort(key=lambda row: row.usage.cost, reverse=True)
    strangers = usage.keys() - set(Tenant.objects.values_list("slug", flat=True))
    return MonthCosts(
        month=month.replace(day=1),
        rows=rows,
        total=Summary.of(*(row.usage for row in rows)),
        unattributed=Summary.of(*(usage[slug] for slug in strangers)),
    )
