from functools import cached_property
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.utils.decorators import method_decorator

from apps.common import spreadsheets
from apps.common.forms import ReasonForm
from apps.common.permissions import Permission
from apps.common.views import Button, FormPage, Page
from apps.isolation import export
from apps.isolation.fingerprint import PARTS, changed_parts, fingerprint
from apps.isolation.models import PoolRun
from apps.isolation.reading import times
from apps.isolation.reading.comparison import compare
from apps.isolation.reading.grid import LEGEND, grid_of
from apps.isolation.results import summarise
from apps.isolation.services import accepting, requesting
from apps.isolation.views.pool import MOST_GRANTS_SHOWN, OnePool
from apps.usage.charts.assets import allow_plotly


class OneRun(OnePool):
    @cached_property
    def run(self) -> PoolRun:
        return get_object_or_404(self.pool.runs, pk=self.kwargs["pk"])

    @property
    def title(self) -> str:
        return str(self.run)


@method_decorator(allow_plotly, name="get")
class RunDetail(OneRun, Page):
    template_name = "isolation/run.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        run = self.run
        checks = run.checks.select_related("grant__tenant", "grant__model").defer("evidence").order_by("verdict", "pk")
        return super().get_context_data(
            run=run,
            summaries=summarise(run.results),
            checks=checks[:MOST_GRANTS_SHOWN],
            judged=checks.count(),
            charts=times.charts(times.distributions(run.measured)),
            bound=times.leak_rate_bound(run),
            grid=grid_of(run.measured),
            legend=LEGEND.values(),
            comparison=compare(run),
            acceptable=accepting.acceptable_endpoints(run.pool, run),
            parts=[(part, run.fingerprint.get(part)) for part in PARTS],
            changed=changed_parts(run.fingerprint, fingerprint(run.pool)),
        )


class AcceptEndpoints(OneRun, FormPage):
    title = "Accept an inconclusive check"
    permission = Permission.REVIEW_REQUESTS
    form_class = ReasonForm
    submit_label = "Accept and serve"

    @property
    def intro(self) -> str:
        if not (endpoints := accepting.acceptable_endpoints(self.pool, self.run)):
            return "No endpoint waits on this run."
        urls, reason = ", ".join(map(str, endpoints)), endpoints[0].last_check.reason
        return f"Tenants' calls go to {urls} on your word, without proof of isolation. {reason}"

    def perform(self, form: ReasonForm) -> HttpResponse:
        accepting.accept_endpoints(self.user, self.run, form.cleaned_data["reason"])
        return self.done("Your acceptance is recorded.", self.pool_url)


class Samples(OneRun):
    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        name = f"{self.pool.slug}-run-{self.run.pk}"
        if (kind := request.GET.get("export")) in spreadsheets.FORMATS:
            return spreadsheets.download(name, kind, export.sample_rows(self.run))
        headers = {"Content-Disposition": f'attachment; filename="{name}.json"'}
        return JsonResponse(export.document(self.run), headers=headers)


class SetBaseline(OneRun, Button):
    permission = Permission.SET_POLICY

    def perform(self) -> str:
        requesting.set_baseline(self.user, self.run)
        return "Other runs of this pool are now compared with this one."

    def next_page(self) -> PoolRun:
        return self.run
