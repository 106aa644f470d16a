from functools import cached_property
from typing import Any

import django_filters
import django_tables2 as tables
import msgspec
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404

from apps.common.forms import add_errors
from apps.common.lists import BadgeColumn, ListPage, NumberColumn, Search
from apps.common.permissions import Permission
from apps.common.views import Button, FormPage, Page
from apps.isolation.surroundings.advice import ENOUGH_SAMPLES
from apps.isolation.surroundings.forms import CapsForm
from apps.isolation.surroundings.models import LoadTest
from apps.isolation.surroundings.services import neighbours
from apps.isolation.surroundings.views.base import AroundPool, StateColumn, time_column
from tenancy_probe.load import Caps

TAB = ("Neighbours", "pool-neighbours")


class LoadTestTable(tables.Table):
    created_at = time_column("When", linkify=True)
    state = BadgeColumn(orderable=False)
    verdict = StateColumn("Objectives", accessor="report__verdict", orderable=False)
    requests = NumberColumn("Requests together", accessor="plan__requests", orderable=False)
    requested_by = tables.Column(order_by="requested_by__email")


class LoadTestFilter(django_filters.FilterSet):
    q = Search("requested_by__email")


class Neighbours(AroundPool, ListPage):
    title = "Neighbours"
    intro = "Tenants share a scheduler. A load test shows whether each keeps its TTFT beside the rest."
    template_name = "isolation/surroundings/neighbours.html"
    table_class = LoadTestTable
    filterset_class = LoadTestFilter
    empty = "No load test yet. Security or an operator plans one, and sees its size before it starts."

    def get_queryset(self) -> QuerySet[LoadTest]:
        return self.pool.load_tests.select_related("requested_by", "job")


class PlanTest(AroundPool, FormPage):
    """It starts only with the caps whose plan was on the page."""

    title = "Plan a load test"
    intro = "This load comes on top of real traffic, and can slow it. It stays off bills, budgets and charts."
    template_name = "isolation/surroundings/plan.html"
    tab = TAB
    permission = Permission.RETRY_JOBS
    form_class = CapsForm

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        form = kwargs.get("form") or CapsForm(msgspec.structs.asdict(Caps()))
        shown: dict[str, Any] = {"form": form, "enough": ENOUGH_SAMPLES}
        if form.is_valid():
            try:
                shown["plan"] = plan = neighbours.plan_for(self.pool, Caps(**form.cleaned_data))
                shown["too_few"] = any(load.objective_ms and load.requests < ENOUGH_SAMPLES for load in plan.loads)
            except ValidationError as error:
                add_errors(form, error)
        return super().get_context_data(**shown)

    def perform(self, form: CapsForm) -> HttpResponse:
        caps = Caps(**form.cleaned_data)
        if self.request.POST.get("start") != repr(caps):
            return self.form_invalid(form)
        return self.done("The load test is asked for.", neighbours.request_test(self.user, self.pool, caps))


class OneTest(AroundPool):
    tab = TAB

    @cached_property
    def test(self) -> LoadTest:
        return get_object_or_404(self.pool.load_tests, pk=self.kwargs["pk"])


class LoadTestDetail(OneTest, Page):
    template_name = "isolation/surroundings/load_test.html"

    @property
    def title(self) -> str:
        return str(self.test)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        test = self.test
        return super().get_context_data(test=test, plan=test.plan, report=test.report, enough=ENOUGH_SAMPLES)


class StopTest(OneTest, Button):
    permission = Permission.RETRY_JOBS

    def perform(self) -> str:
        neighbours.stop_test(self.user, self.test)
        return "The load is being stopped. Runs that were finished are kept."

    def next_page(self) -> LoadTest:
        return self.test
