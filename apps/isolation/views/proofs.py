from typing import Any

import django_filters
import django_tables2 as tables
from django import forms
from django.db.models import QuerySet
from django.http import HttpResponse
from django.urls import reverse

from apps.catalog.boundaries import Boundary
from apps.catalog.models import Pool
from apps.common.forms import service_fields
from apps.common.lists import BadgeColumn, ListPage, Search
from apps.common.permissions import Permission
from apps.common.templatetags.ui import badge
from apps.common.views import Crumb, FormPage
from apps.isolation.models import Schedule
from apps.isolation.services import requesting
from apps.isolation.standing import Proof, proofs


class ProofTable(tables.Table):
    pool = tables.Column(order_by="pool__name", linkify=lambda record: reverse("proof", args=[record.pool.slug]))
    verdict = BadgeColumn(default="No tenant yet")
    freshness = BadgeColumn()
    checked_at = tables.DateTimeColumn(verbose_name="Last checked", short=False)
    grants = tables.Column(orderable=False, empty_values=())
    boundary = tables.Column(accessor="pool__get_boundary_display", order_by="pool__boundary")

    def render_freshness(self, record: Proof) -> str:
        return badge(record.freshness, "warn" if record.why_stale else "good")

    def value_freshness(self, record: Proof) -> str:
        return record.freshness

    def render_grants(self, record: Proof) -> str:
        return record.tally or "—"


class ProofFilter(django_filters.FilterSet):
    q = Search("name", "slug")
    boundary = django_filters.ChoiceFilter(choices=Boundary.choices)


class ProofList(ListPage):
    title = "Proof of isolation"
    template_name = "isolation/proofs.html"
    permission = Permission.VIEW_ISOLATION
    table_class = ProofTable
    filterset_class = ProofFilter
    empty = "No pools yet. A pool is first checked when it is registered."

    @property
    def intro(self) -> str:
        schedule = Schedule.load()
        return (
            f"Measured through the tenants' endpoint. A proof is renewed after {schedule.max_age_days} days, "
            f"{schedule.window}, and at once when what it measured has changed."
        )

    def get_queryset(self) -> QuerySet[Pool]:
        return Pool.objects.in_service()

    def get_table(self) -> tables.Table:
        return ProofTable(proofs(self.filterset.qs))


class ScheduleForm(forms.Form):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields.update(service_fields(Schedule, *Schedule.EDITABLE))


class EditSchedule(FormPage):
    title = "When checks run"
    intro = "The window holds back scheduled runs only. A new grant, a rotation and a changed pool are checked at once."
    permission = Permission.SET_POLICY
    form_class = ScheduleForm

    @property
    def crumbs(self) -> list[Crumb]:
        return [(ProofList.title, reverse("proofs"))]

    def get_initial(self) -> dict[str, Any]:
        return forms.model_to_dict(Schedule.load(), Schedule.EDITABLE)

    def perform(self, form: ScheduleForm) -> HttpResponse:
        requesting.set_schedule(self.user, **form.cleaned_data)
        return self.done("The schedule is saved.", "proofs")
