from typing import Any

from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse

from apps.catalog.models import Pool, ServedModel
from apps.common import spreadsheets
from apps.common.permissions import Permission
from apps.common.views import Page
from apps.monitoring.request_log import services
from apps.monitoring.request_log.api import FIELDS
from apps.monitoring.request_log.filters import RecordFilter
from apps.tenants.models import Tenant
from tenancy_gateway import routes


class RequestLog(Page):
    title = "Request log"
    intro = "Who called what, and how it went. It holds no prompts. Each search and export goes in the audit log."
    template_name = "monitoring/request_log.html"
    permission = Permission.VIEW_REQUEST_LOG

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # Opening the page reads nothing, so only a real search is audited.
        form = RecordFilter(request.GET or None).form
        found, refusal = None, ""
        if form.is_valid():
            try:
                if (kind := request.GET.get("export")) in spreadsheets.FORMATS:
                    return self.download(kind)
                found = services.search(self.user, request.GET)
            except ValidationError as error:
                refusal = " ".join(error.messages)
        return self.render_to_response(self.get_context_data(form=form, found=found, refusal=refusal))

    def download(self, kind: str) -> HttpResponse:
        records = services.export(self.user, self.request.GET, kind)
        rows = ([str(each.id) if name == "id" else getattr(each, name) for name in FIELDS] for each in records)
        return spreadsheets.download("request-log", kind, [FIELDS, *rows])

    @property
    def suggestions(self) -> dict[str, Any]:
        return {
            "tenants": Tenant.objects.values_list("slug", flat=True),
            "routes": [path for _, path in routes.ALLOWED],
            "models": ServedModel.objects.values_list("name", flat=True),
            "pools": Pool.objects.values_list("slug", flat=True),
        }
