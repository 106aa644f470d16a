from functools import cached_property
from typing import Any

import django_filters
import django_tables2 as tables
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.common.lists import ListPage, Search
from apps.common.permissions import Permission, require
from apps.common.templatetags.ui import badge
from apps.common.views import Crumb, FormPage
from apps.operations.register import recertification
from apps.operations.register.access import Access, access_of
from apps.operations.register.forms import RecertifyForm
from apps.operations.register.kinds import DutyKind
from apps.operations.register.views import Register
from apps.tenants.models import Tenant


def _task_url() -> str:
    return reverse("duty", args=[DutyKind.ACCESS_RECERTIFICATION])


def _crumbs() -> list[Crumb]:
    return [(Register.title, reverse("duties")), ("Access recertification", _task_url())]


class RoundTable(tables.Table):
    name = tables.Column("Tenant", linkify=("recertify", [tables.A("slug")]))
    data_class = tables.Column("Data class", order_by="data_class__rank")
    recertified = tables.Column("This round")
    recertified_at = tables.DateTimeColumn(verbose_name="Last recertified", short=False)
    recertified_by = tables.Column("By")

    def value_data_class(self, value: object) -> str:
        return str(value)

    def value_recertified(self, value: bool) -> str:
        return "Done" if value else "Waiting"

    def render_recertified(self, value: bool) -> str:
        return badge(self.value_recertified(value))


class RoundFilter(django_filters.FilterSet):
    q = Search("name", "slug", "memberships__user__email")
    recertified = django_filters.ChoiceFilter(label="This round", choices=[(False, "Waiting"), (True, "Done")])


class Round(ListPage):
    title = "Tenants to recertify"
    intro = "A round ends, and the next begins, when the task is recorded as done."
    template_name = "operations/register/round.html"
    permission = Permission.VIEW_AUDIT
    table_class = RoundTable
    filterset_class = RoundFilter
    empty = "There is no tenant yet."

    @property
    def crumbs(self) -> list[Crumb]:
        return _crumbs()

    @cached_property
    def next_tenant(self) -> Tenant | None:
        return recertification.next_for(self.user)

    def get_queryset(self) -> QuerySet[Tenant]:
        return recertification.this_round().select_related("data_class").order_by("recertified", "name", "pk")


class Recertify(FormPage):
    intro = "Take away what is no longer needed, then confirm the rest."
    template_name = "operations/register/recertify.html"
    form_class = RecertifyForm

    @cached_property
    def tenant(self) -> Tenant:
        return get_object_or_404(Tenant.objects.visible_to(self.user), slug=self.kwargs["slug"])

    @cached_property
    def access(self) -> Access:
        return access_of(self.tenant)

    def check_access(self) -> None:
        # First, so that someone else's tenant is 404.
        self.refusal = recertification.refusal(self.user, self.tenant)
        require(self.user, Permission.REVIEW_REQUESTS if self.request.method == "POST" else Permission.VIEW_AUDIT)

    @property
    def title(self) -> str:
        return f"Recertify {self.tenant}"

    @property
    def crumbs(self) -> list[Crumb]:
        return [*_crumbs(), (Round.title, reverse("recertifications"))]

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        last = self.tenant.recertifications.select_related("reviewer").first()
        return super().get_context_data(tenant=self.tenant, access=self.access, last=last, **kwargs)

    def perform(self, form: RecertifyForm) -> HttpResponse:
        recertification.recertify(self.user, self.tenant, **form.cleaned_data)
        following = recertification.next_for(self.user)
        onward = reverse("recertify", args=[following.slug]) if following else _task_url()
        return self.done(f"The access of {self.tenant} is recertified.", onward)
