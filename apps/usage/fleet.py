"""All tenants side by side."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from django.db.models import Exists, OuterRef

from apps.tenants.models import Tenant
from apps.usage.dashboard import Board
from apps.usage.models import DailyUsage
from apps.usage.selectors import waiting_count
from apps.usage.totals import Summary


@dataclass(frozen=True)
class TenantUsage:
    tenant: Tenant
    usage: Summary

    @property
    def meets_objective(self) -> bool | None:
        objective, p95 = self.tenant.ttft_objective_ms, self.usage.ttft.p95
        return None if objective is None or p95 is None else p95 <= objective


@dataclass(frozen=True)
class Unattributed:
    """Calls that are in no tenant's figures. The fleet's totals include all but those that wait."""

    no_valid_key: int
    unknown_tenant: int
    # The names that no tenant has, the busiest first.
    unknown_names: list[str]
    waiting: int

    @property
    def calls(self) -> int:
        return self.no_valid_key + self.unknown_tenant + self.waiting


class Fleet(Board):
    @cached_property
    def rows(self) -> list[TenantUsage]:
        """The busiest first. An offboarded tenant is listed only for periods in which it made calls."""
        rows = [
            TenantUsage(tenant, self._by_name.get(tenant.slug, Summary()))
            for tenant in self._tenants
            if tenant.slug in self._by_name or not tenant.offboarded
        ]
        return sorted(rows, key=lambda row: row.usage.calls, reverse=True)

    @property
    def over_objective(self) -> int:
        return sum(row.meets_objective is False for row in self.rows)

    @cached_property
    def never_called(self) -> list[Tenant]:
        """Whatever the period and the filter. The longest approved first."""
        called = Exists(DailyUsage.objects.filter(tenant=OuterRef("slug")))
        return list(Tenant.objects.current().with_shown_state().filter(~called).order_by("created_at", "pk"))

    @cached_property
    def unattributed(self) -> Unattributed:
        strangers = self._by_name.keys() - {"", *(tenant.slug for tenant in self._tenants)}
        calls = Counter({name: self._by_name[name].calls for name in sorted(strangers)})
        return Unattributed(
            no_valid_key=self._by_name.get("", Summary()).calls,
            unknown_tenant=calls.total(),
            unknown_names=[name for name, number in calls.most_common() if number],
            waiting=waiting_count(self.window.start, self.window.end),
        )

    @cached_property
    def _tenants(self) -> list[Tenant]:
        return list(Tenant.objects.all())

    @cached_property
    def _by_name(self) -> dict[str, Summary]:
        groups = self.reader.totals(self.window.start, self.window.end, "tenant")
        return {name: usage for (name,), usage in groups.items()}
