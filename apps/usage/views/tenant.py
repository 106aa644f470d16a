from functools import cached_property
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.decorators import method_decorator

from apps.common.views import Page
from apps.tenants.views.base import OneTenant
from apps.usage.charts.assets import allow_plotly
from apps.usage.charts.tenant import charts
from apps.usage.dashboard import Dashboard
from apps.usage.periods import Period


@method_decorator(allow_plotly, name="get")
class TenantUsage(OneTenant, Page):
    """An open page polls with `seen`, the version that it shows, and gets new content or nothing."""

    template_name = "usage/tenant.html"

    @property
    def title(self) -> str:
        return f"Usage of {self.tenant}"

    @cached_property
    def period(self) -> Period:
        asked = self.request.GET.get("period")
        return Period(asked) if asked in Period.values else Period.THIS_MONTH

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        board = Dashboard(self.tenant, self.period)
        if seen := request.GET.get("seen"):
            if seen == board.version:
                return HttpResponse(status=204)
            self.template_name = "usage/dashboard.html"
        shown = charts(board) if board.total.calls else []
        return self.render_to_response(self.get_context_data(board=board, charts=shown, periods=list(Period)))
