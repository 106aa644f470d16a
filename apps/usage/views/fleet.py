from typing import Any

import django_tables2 as tables
from django import forms
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.html import format_html

from apps.common import spreadsheets
from apps.common.lists import MoneyColumn, NumberColumn, paged
from apps.common.permissions import Permission
from apps.usage.charts.fleet import charts
from apps.usage.filters import FleetFilter
from apps.usage.fleet import Fleet, TenantUsage
from apps.usage.models import DailyFleetUsage
from apps.usage.templatetags.usage import UNKNOWN, milliseconds, ratio
from apps.usage.views.base import FilteredPage, as_labels

# In the export, where there is room for them.
_EXPORTED_ONLY = ("slug", "cached", "p99", "samples", "estimated", "unmetered", "unpriced")


class TimeColumn(NumberColumn):
    def render(self, value: float) -> str:
        return milliseconds(value)


class RatioColumn(NumberColumn):
    def render(self, value: float) -> str:
        return ratio(value)

    def value(self, value: float) -> float:
        return round(value, 2)


def _own_tab(record: TenantUsage, table: tables.Table) -> str:
    """For the same period and model. A tenant's tab has no filter by pool."""
    asked = {
        name: value for name in ("period", "from", "to", "model", "zone") if (value := table.request.GET.get(name))
    }
    return reverse("tenant-usage", args=[record.tenant.slug], query={"period": FleetFilter.default_period} | asked)


class FleetTable(tables.Table):
    name = tables.Column("Tenant", accessor="tenant__name", linkify=_own_tab)
    slug = tables.Column("Short name", accessor="tenant__slug")
    requests = NumberColumn("Requests", accessor="usage__requests")
    refused = NumberColumn("Refused", accessor="usage__refused")
    failed = NumberColumn("Failed", accessor="usage__failed")
    p50 = TimeColumn("TTFT p50", accessor="usage__ttft__p50")
    p95 = TimeColumn("TTFT p95", accessor="usage__ttft__p95")
    p99 = TimeColumn("TTFT p99", accessor="usage__ttft__p99")
    objective = TimeColumn("Objective", accessor="tenant__ttft_objective_ms")
    samples = NumberColumn("TTFT samples", accessor="usage__ttft__samples")
    hits = RatioColumn("Hit ratio", accessor="usage__hit_ratio")
    input = NumberColumn("Input tokens", accessor="usage__known_input", default=UNKNOWN)
    cached = NumberColumn("Cached tokens", accessor="usage__known_cached", default=UNKNOWN)
    output = NumberColumn("Output tokens", accessor="usage__known_output", default=UNKNOWN)
    cost = MoneyColumn("Cost", accessor="usage__known_cost", default=UNKNOWN)
    estimated = NumberColumn("Estimated", accessor="usage__estimated")
    unmetered = NumberColumn("Unmetered", accessor="usage__unknown")
    unpriced = NumberColumn("Unpriced", accessor="usage__unpriced")

    def render_p95(self, value: float, record: TenantUsage) -> str:
        if record.meets_objective is False:
            return format_html('<span class="error">Over: {}</span>', milliseconds(value))
        return milliseconds(value)

    def value_p95(self, value: float) -> float:
        return value


class SearchableFilter(FleetFilter):
    q = forms.CharField(label="Search the table", required=False)


class FleetUsage(FilteredPage):
    title = "Usage"
    intro = "All tenants side by side."
    template_name = "usage/fleet.html"
    permission = Permission.VIEW_TENANTS
    filter_class = SearchableFilter

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        used = DailyFleetUsage.objects.values_list("model", "pool").distinct()
        self.filter.offer("model", as_labels(sorted(model for model, _ in used)))
        self.filter.offer("pool", as_labels(sorted(pool for _, pool in used)))
        if not self.filter.is_valid():
            return self.render_to_response(self.get_context_data())

        fleet = Fleet(self.filter.selection(), self.filter.window)
        sought = self.filter.cleaned_data["q"].casefold()
        rows = [row for row in fleet.rows if sought in f"{row.tenant.name}\n{row.tenant.slug}".casefold()]
        if (kind := request.GET.get("export")) in spreadsheets.FORMATS:
            table = tables.RequestConfig(request, paginate=False).configure(FleetTable(rows))
            return spreadsheets.download("usage", kind, table.as_values())
        empty = "Nothing matches." if sought else "There are no tenants yet."
        table = paged(request, FleetTable(rows, exclude=_EXPORTED_ONLY, empty_text=empty))
        shown = charts(fleet) if fleet.total.calls else []
        return self.render_to_response(self.get_context_data(fleet=fleet, table=table, charts=shown))
