"""What each tenant cost in a month: the running figure, not a statement."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from apps.tenants.models import Tenant
from apps.usage import queries
from apps.usage.totals import Summary


def budget_used(usage: Summary, tenant: Tenant) -> Decimal | None:
    """In per cent. None without a budget or a known cost."""
    if tenant.monthly_budget is None or usage.known_cost is None:
        return None
    return usage.cost * 100 / tenant.monthly_budget


@dataclass(frozen=True)
class TenantCost:
    tenant: Tenant
    usage: Summary

    @property
    def budget_used(self) -> Decimal | None:
        return budget_used(self.usage, self.tenant)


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
    usage = queries.month_by_tenant(month)
    rows = [
        TenantCost(tenant, usage.get(tenant.slug, Summary()))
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
