from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import Any

import django_filters
import django_tables2 as tables
from django import forms
from django.conf import settings
from django.db.models import Q, QuerySet
from django.utils.decorators import method_decorator

from apps.common.lists import ListPage, MoneyColumn, NamesColumn, NumberColumn
from apps.common.permissions import Permission
from apps.common.templatetags.ui import money
from apps.tenants.models import CostCentres, Tenant
from apps.usage import clock, parsing
from apps.usage.charts.assets import allow_plotly
from apps.usage.charts.chart import Mark, Series
from apps.usage.charts.ranking import RankingChart
from apps.usage.costs import MonthCosts, month_costs
from apps.usage.templatetags.usage import UNKNOWN, count, counted, percentage

CHARTED_TENANTS = 12


class PercentColumn(NumberColumn):
    def render(self, value: Decimal) -> str:
        return percentage(value)

    def value(self, value: Decimal) -> Decimal:
        return round(value, 2)


class CostTable(tables.Table):
    name = tables.Column("Tenant", accessor="tenant__name", linkify=("tenant-usage", [tables.A("tenant__slug")]))
    cost = MoneyColumn("Cost", accessor="usage__known_cost", default=UNKNOWN)
    budget = MoneyColumn("Budget")
    budget_used = PercentColumn("% used")
    cost_centre = NamesColumn("Cost centre", accessor="cost_centres", orderable=True)
    requests = NumberColumn("Requests", accessor="usage__requests")
    input = NumberColumn("Input tokens", accessor="usage__known_input", default=UNKNOWN)
    cached = NumberColumn("Cached", accessor="usage__known_cached", default=UNKNOWN)
    output = NumberColumn("Output tokens", accessor="usage__known_output", default=UNKNOWN)
    unpriced = NumberColumn("Unpriced", accessor="usage__unpriced")


class MonthField(forms.Field):
    widget = forms.TextInput({"type": "month", "placeholder": "YYYY-MM"})

    def to_python(self, value: Any) -> date | None:
        return parsing.month(value) if value else None


class MonthFilter(django_filters.Filter):
    field_class = MonthField

    def filter(self, qs: QuerySet, value: date | None) -> QuerySet:
        """The month chooses the figures, not the tenants."""
        return qs


class CostFilter(django_filters.FilterSet):
    q = django_filters.CharFilter(label="Search", method="search")
    month = MonthFilter(label="Month")

    def search(self, tenants: QuerySet[Tenant], _: str, text: str) -> QuerySet[Tenant]:
        booked_there = CostCentres().matching(text, self.form.cleaned_data.get("month") or clock.today())
        return tenants.filter(Q(name__icontains=text) | Q(slug__icontains=text) | Q(slug__in=booked_there))


@method_decorator(allow_plotly, name="get")
class Costs(ListPage):
    title = "Costs"
    intro = "Each tenant's tokens at its pool's rates, as budgets count them. A backdated rate changes these figures."
    template_name = "usage/costs.html"
    permission = Permission.VIEW_COSTS
    empty = "There are no tenants yet. Each appears here once security approves its request."

    def get_queryset(self) -> QuerySet[Tenant]:
        return Tenant.objects.visible_to(self.user)

    @cached_property
    def filterset(self) -> CostFilter:
        this_month = clock.today().replace(day=1)
        asked = self.request.GET.copy()
        asked["month"] = asked.get("month") or f"{this_month:%Y-%m}"
        filterset = CostFilter(asked, self.get_queryset())
        filterset.form.initial["month"] = this_month
        return filterset

    @cached_property
    def costs(self) -> MonthCosts | None:
        """None for a bad filter. Another month's figures could be taken for those that were asked for."""
        if not self.filterset.is_valid():
            return None
        return month_costs(self.filterset.form.cleaned_data["month"], self.filterset.qs)

    def get_table(self) -> CostTable:
        return CostTable(self.costs.rows if self.costs else [])

    @cached_property
    def chart(self) -> RankingChart | None:
        rows = [row for row in self.costs.rows if row.usage.cost] if self.costs else []
        if not (top := rows[:CHARTED_TENANTS]):
            return None
        return RankingChart(
            id="costs",
            title="Cost by tenant" if top == rows else f"The {len(top)} dearest tenants",
            note=counted(sum(row.usage.requests for row in top), "request"),
            value_title=f"Cost ({settings.CURRENCY})",
            label_title="Tenant",
            names=[row.tenant.name for row in top],
            series=[
                Series("Cost", [row.usage.cost for row in top], money),
                Series("Requests", [row.usage.requests for row in top], count, Mark.TABLE_ONLY),
            ],
        )
