from collections.abc import Iterator
from datetime import date
from typing import Any

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from apps.catalog.models import ServedModel
from apps.common import spreadsheets
from apps.common.lists import PAGE_SIZE
from apps.common.permissions import Permission
from apps.common.views import Page
from apps.operations.reach.answer import Access, Reach, who_could_reach
from apps.operations.reach.forms import Question


class WhoCouldReach(Page):
    title = "Who had access"
    intro = "Who could reach a model on a given day, and who approved it."
    template_name = "operations/reach.html"
    permission = Permission.VIEW_AUDIT

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        form = Question({"date": timezone.localdate()} | request.GET.dict() if request.GET else None)
        if not form.is_valid():
            return self.render_to_response(self.get_context_data(form=form))
        model, day = form.cleaned_data["model"], form.cleaned_data["date"]
        answer = who_could_reach(model, day)
        if (kind := request.GET.get("export")) in spreadsheets.FORMATS:
            return spreadsheets.download(f"who-had-access-{day}", kind, _rows(model, day, answer))
        context = self.get_context_data(
            form=form,
            model=model,
            day=day,
            page=Paginator(answer, PAGE_SIZE).get_page(request.GET.get("page")),
            reached=len({each.grant.tenant_id for each in answer if each.access is Access.REACHABLE}),
        )
        return self.render_to_response(context)


def _rows(model: ServedModel, day: date, answer: list[Reach]) -> Iterator[list[Any]]:
    yield [
        *("Model", "Date", "Tenant", "Short name", "Access", "When", "Pool", "Data class"),
        *("Approved by", "Approved at", "Request", "Owners", "Members", "Keys"),
    ]
    for each in answer:
        grant = each.grant
        when = (f"{timezone.localtime(p.start):%F %T} to {timezone.localtime(p.end):%F %T %Z}" for p in each.periods)
        yield [
            *(model.name, day, grant.tenant.name, grant.tenant.slug, each.access.label, "; ".join(when)),
            *(grant.pool.name, ", ".join(each.data_classes)),
            *(", ".join(each.approvers), grant.created_at, grant.request_number),
            *(", ".join(each.owners), ", ".join(each.members)),
            "; ".join(f"{key.pk} {key}, made by {key.created_by.email}" for key in each.keys),
        ]
