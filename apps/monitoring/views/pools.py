from functools import cached_property
from typing import Any

from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.decorators import method_decorator

from apps.catalog.models import Pool
from apps.common.permissions import Permission
from apps.common.views import Crumb, Page
from apps.forwarding.services import standings
from apps.monitoring import feed, load
from apps.monitoring.charts import charts
from apps.monitoring.crowding import Coincidence
from apps.usage.charts.assets import allow_plotly
from apps.usage.periods import Period


class LoadPage(Page):
    permission = Permission.VIEW_INFRASTRUCTURE
    periods = load.PERIODS

    @cached_property
    def period(self) -> Period:
        return next((each for each in self.periods if each == self.request.GET.get("period")), Period.DAY)


class Overview(LoadPage):
    title = "Pool load"
    intro = "What the engines report of themselves, read every minute and set against the gateways' logs."
    template_name = "monitoring/overview.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        feeds = feed.feeds()
        loads = load.loads(load.pools().in_service(), self.period, feeds)
        # Any other pool has one tenant.
        crowding = [row for each in loads if each.pool.shared for row in _crowding(each)]
        return super().get_context_data(feeds=feeds, forwarded=standings(), loads=loads, crowding=crowding)


@method_decorator(allow_plotly, name="get")
class OnePool(LoadPage):
    template_name = "monitoring/pool.html"

    @cached_property
    def pool(self) -> Pool:
        return get_object_or_404(load.pools(), slug=self.kwargs["slug"])

    @property
    def title(self) -> str:
        return f"Load of {self.pool}"

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Pool load", reverse("load"))]

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        (found,) = load.loads([self.pool], self.period, feed.feeds())
        shown = charts(found) if found.hours or found.shares else []
        return super().get_context_data(load=found, charts=shown, crowding=_crowding(found))


def _crowding(pool: load.PoolLoad) -> list[tuple[load.PoolLoad, str, str, Coincidence]]:
    return [(pool, pool.names[each.slowed], pool.names[each.busier], each) for each in pool.crowding]
