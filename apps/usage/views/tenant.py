from typing import Any

from django.http import HttpRequest, HttpResponse

from apps.tenants.views.base import OneTenant
from apps.usage.charts.tenant import charts
from apps.usage.dashboard import Dashboard
from apps.usage.filters import TenantFilter
from apps.usage.models import DailyUsage
from apps.usage.views.base import FilteredPage, as_labels


class TenantUsage(OneTenant, FilteredPage):
    """An open page polls with `seen`, the version that it shows, and gets new content or nothing."""

    template_name = "usage/tenant.html"
    filter_class = TenantFilter

    @property
    def title(self) -> str:
        return f"Usage of {self.tenant}"

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        board = None
        if self.filter.is_valid():
            board = Dashboard(self.tenant, self.filter.selection(self.tenant.slug), self.filter.window)
        if board and (seen := request.GET.get("seen")):
            if seen == board.version:
                return HttpResponse(status=204)
            self.template_name = "usage/dashboard.html"
        else:
            self._offer_what_was_used()
        shown = charts(board) if board and board.total.calls else []
        return self.render_to_response(self.get_context_data(board=board, charts=shown))

    def _offer_what_was_used(self) -> None:
        used = DailyUsage.objects.filter(tenant=self.tenant.slug).values_list("model", "key").distinct()
        names = {key.pk: str(key) for key in self.tenant.keys.all()}
        keys = {key: names.get(key, key) for _, key in used if key}
        self.filter.offer("model", as_labels(sorted(model for model, _ in used)))
        self.filter.offer("key", dict(sorted(keys.items(), key=lambda key: key[1])))
