from functools import cached_property

import django_filters
import django_tables2 as tables
from django.db.models import QuerySet
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.common.forms import ReasonForm
from apps.common.lists import BadgeColumn, ListPage
from apps.common.permissions import Permission
from apps.common.templatetags.ui import badge
from apps.common.views import Crumb, FormPage
from apps.tenants.breaches import Breach, BreachState, find_breach, find_breaches, search
from apps.tenants.forms import ExceptionForm
from apps.tenants.models import PolicyException, Tenant
from apps.tenants.services import exceptions


class BreachTable(tables.Table):
    tenant = tables.Column(linkify=True, order_by="tenant__name")
    state = BadgeColumn()
    where = tables.Column(linkify=lambda record: record.group and record.group.get_absolute_url())
    reason = tables.Column("Why", accessor="reason__with_neighbours", attrs={"td": {"class": "sentence"}})
    until = tables.DateColumn(verbose_name="Excepted until", accessor="exception__until", orderable=False)
    granted_by = tables.Column("By", accessor="exception__granted_by", orderable=False)
    justification = tables.Column("Because", accessor="exception__reason", orderable=False)
    actions = tables.TemplateColumn(
        template_name="tenants/breach_actions.html", orderable=False, exclude_from_export=True
    )

    def render_state(self, value: str) -> str:
        return badge(value, "warn" if value == BreachState.EXCEPTED else "")

    def value_state(self, value: str) -> str:
        return str(value)


class BreachFilter(django_filters.FilterSet):
    """Only its form is used: breaches are worked out, not stored."""

    q = django_filters.CharFilter(label="Search")
    state = django_filters.ChoiceFilter(label="State", choices=BreachState.choices)


class BreachList(ListPage):
    title = "Breaches"
    intro = (
        "Where the policy, as it is now, objects to what was approved earlier. "
        "Without an exception, no call goes where its data may not. "
        "A breach stays here until the tenant is moved or the cause is undone."
    )
    permission = Permission.VIEW_ISOLATION
    filterset_class = BreachFilter
    empty = "Every tenant is where the policy permits."

    def get_queryset(self) -> QuerySet[Tenant]:
        return Tenant.objects.none()

    def get_table(self) -> BreachTable:
        self.filterset.is_valid()
        return BreachTable(search(find_breaches(upcoming=True), **self.filterset.form.cleaned_data))


class ExceptionPage(FormPage):
    permission = Permission.SET_POLICY

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Breaches", reverse("breaches"))]


class GrantException(ExceptionPage):
    template_name = "tenants/exception.html"
    form_class = ExceptionForm
    submit_label = "Grant exception"

    @cached_property
    def breach(self) -> Breach:
        if breach := find_breach(self.kwargs["key"]):
            return breach
        raise Http404("This breach has changed or gone.")

    def check_access(self) -> None:
        super().check_access()
        exceptions.require_grantor(self.user, self.breach.tenant)

    @property
    def title(self) -> str:
        return f"Grant {self.breach.tenant} an exception"

    def perform(self, form: ExceptionForm) -> HttpResponse:
        exception = exceptions.grant(self.user, self.breach, **form.cleaned_data)
        return self.done(f"{exception.tenant} has an exception until {exception.until}.", "breaches")


class WithdrawException(ExceptionPage):
    form_class = ReasonForm
    submit_label = "Withdraw exception"
    dangerous = True

    @cached_property
    def exception(self) -> PolicyException:
        return get_object_or_404(PolicyException, pk=self.kwargs["pk"])

    @property
    def title(self) -> str:
        return f"Withdraw the exception of {self.exception.tenant}"

    @property
    def intro(self) -> str:
        return f"{self.exception.description} This will count as a breach again. Access goes on."

    def perform(self, form: ReasonForm) -> HttpResponse:
        exceptions.withdraw(self.user, self.exception, **form.cleaned_data)
        return self.done("The exception is withdrawn.", "breaches")
