from functools import cached_property

import django_filters
import django_tables2 as tables
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.common.forms import ReasonForm
from apps.common.lists import ListPage, Search
from apps.common.permissions import Permission
from apps.common.views import Crumb, FormPage
from apps.tenants.forms import SeparationForm
from apps.tenants.models import Separation, SeparationKind
from apps.tenants.services import separations
from apps.tenants.views.guard import GuardedFormPage


class SeparationTable(tables.Table):
    first = tables.Column("Tenant", linkify=True, order_by="first__name")
    second = tables.Column("Kept apart from", linkify=True, order_by="second__name")
    kind = tables.Column("Rule")
    reason = tables.Column()
    actions = tables.TemplateColumn(
        template_name="tenants/separation_actions.html", orderable=False, exclude_from_export=True
    )


class SeparationFilter(django_filters.FilterSet):
    q = Search("first__name", "first__slug", "second__name", "second__slug", "reason")
    kind = django_filters.ChoiceFilter(label="Rule", choices=SeparationKind.choices)


class SeparationList(ListPage):
    title = "Never-share pairs"
    intro = "Tenants that security keeps apart. No approval or sharing group can put them together."
    template_name = "tenants/separations.html"
    permission = Permission.VIEW_ISOLATION
    table_class = SeparationTable
    filterset_class = SeparationFilter
    empty = "No pairs yet. Security adds one for tenants such as two sides of a deal."

    def get_queryset(self) -> QuerySet[Separation]:
        return Separation.objects.select_related("first", "second").order_by("-pk")


class SeparationPage(FormPage):
    permission = Permission.SET_POLICY

    @property
    def crumbs(self) -> list[Crumb]:
        return [(SeparationList.title, reverse("separations"))]


class AddSeparation(SeparationPage, GuardedFormPage):
    title = "Keep two tenants apart"
    intro = "If they share a pool or a cache now, you see that before anything is saved."
    form_class = SeparationForm
    submit_label = "Keep apart"

    def perform(self, form: SeparationForm) -> HttpResponse:
        separation = separations.separate(self.user, **self.values(form))
        # They are not apart yet, and the list of pairs would suggest that they are.
        if self.acknowledgement:
            return self.done(f"The rule for {separation} is saved. Move one of them to meet it.", "breaches")
        return self.done(f"{separation} are kept apart.", "separations")


class LiftSeparation(SeparationPage):
    form_class = ReasonForm
    submit_label = "Lift"
    dangerous = True

    @cached_property
    def separation(self) -> Separation:
        return get_object_or_404(Separation, pk=self.kwargs["pk"])

    def check_access(self) -> None:
        super().check_access()
        separations.require_lifter(self.user, self.separation)

    @property
    def title(self) -> str:
        return f"Lift the separation of {self.separation}"

    @property
    def intro(self) -> str:
        return f"{self.separation.get_kind_display()}: {self.separation.reason}"

    def perform(self, form: ReasonForm) -> HttpResponse:
        separations.lift(self.user, self.separation, **form.cleaned_data)
        return self.done("The separation is lifted.", "separations")
