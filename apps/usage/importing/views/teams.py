from typing import Any

import django_filters
import django_tables2 as tables
from django.db.models import Q, QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.common.lists import ListPage, NumberColumn, Search
from apps.common.permissions import Permission
from apps.common.views import Button, Crumb, FormPage
from apps.usage.importing import queries
from apps.usage.importing.forms import AssignForm
from apps.usage.importing.models import Alias
from apps.usage.importing.services import aliases


class TeamList(ListPage):
    title = "Log imports"
    template_name = "usage/importing/list.html"
    permission = Permission.VIEW_TENANTS

    def get_table(self) -> tables.Table:
        return self.table_class(self.filterset.qs, exclude=[] if self.user.can(Permission.IMPORT_LOGS) else ["action"])


def _action(template: str) -> tables.Column:
    return tables.TemplateColumn(template, verbose_name="Action", orderable=False, exclude_from_export=True)


class WaitingTable(tables.Table):
    team = tables.Column("Name in the logs")
    known_as = tables.Column()
    records = NumberColumn(verbose_name="Calls")
    total_tokens = NumberColumn(verbose_name="Tokens")
    first_at = tables.DateTimeColumn(verbose_name="First")
    last_at = tables.DateTimeColumn(verbose_name="Last")
    action = _action("""<a href="{% url 'log-assign' %}?name={{ record.team|urlencode:'' }}">Assign</a>""")


class WaitingFilter(django_filters.FilterSet):
    q = django_filters.CharFilter(label="Search", method="search")

    def search(self, teams: QuerySet, name: str, value: str) -> QuerySet:
        return teams.filter(Q(team__icontains=value) | Q(label__icontains=value))


class Waiting(TeamList):
    intro = "Calls of teams that match no tenant. They are in no chart or bill until an operator assigns them."
    table_class = WaitingTable
    filterset_class = WaitingFilter
    empty = "No call waits for a tenant."

    def get_queryset(self) -> QuerySet:
        return queries.waiting_teams()


class AliasTable(tables.Table):
    name = tables.Column("Name in the logs")
    tenant = tables.Column(linkify=True, default="Nobody: unattributed", order_by="tenant__name")
    created_at = tables.DateTimeColumn(verbose_name="Since")
    action = _action("""{% post_button "Remove" "log-alias-remove" record.pk style="link" %}""")


class AliasFilter(django_filters.FilterSet):
    q = Search("name", "tenant__slug", "tenant__name")


class Aliases(TeamList):
    intro = "Other names that logs give to tenants. Removing one leaves the calls that were counted where they are."
    table_class = AliasTable
    filterset_class = AliasFilter
    empty = "No alias yet. A team that is named by a tenant's short name needs none."

    def get_queryset(self) -> QuerySet[Alias]:
        return Alias.objects.select_related("tenant")


class Assign(FormPage):
    title = "Assign a name to a tenant"
    intro = "This holds for the calls that wait, and for later imports."
    permission = Permission.IMPORT_LOGS
    form_class = AssignForm
    submit_label = "Assign"

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Log imports", reverse("log-imports")), ("Waiting", reverse("log-waiting"))]

    def get_initial(self) -> dict[str, Any]:
        return {"name": self.request.GET.get("name", "")}

    def perform(self, form: AssignForm) -> HttpResponse:
        alias = aliases.assign(self.user, form.cleaned_data["name"], form.chosen())
        return self.done(f"The calls of {alias} are being counted as {alias.tenant or 'unattributed'}.", "log-aliases")


class RemoveAlias(Button):
    permission = Permission.IMPORT_LOGS

    def perform(self) -> str:
        alias = get_object_or_404(Alias, pk=self.kwargs["pk"])
        aliases.remove(self.user, alias)
        return f"Removed {alias}. Its calls in later imports will wait."

    def next_page(self) -> str:
        return "log-aliases"
