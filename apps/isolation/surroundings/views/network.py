from functools import cached_property
from typing import Any

import django_filters
import django_tables2 as tables
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from apps.accounts.views.account import show_once
from apps.catalog.models import DataClass
from apps.common.lists import BadgeColumn, ListPage, Search
from apps.common.permissions import Permission
from apps.common.views import FormPage, Page
from apps.isolation.surroundings.forms import AddressesForm
from apps.isolation.surroundings.models.network import VANTAGES, NetworkProbe
from apps.isolation.surroundings.services.addresses import set_addresses
from apps.isolation.surroundings.services.probes import issue_token
from apps.isolation.surroundings.views.base import AroundPool, time_column

TAB = ("Network", "pool-network")


class ProbeTable(tables.Table):
    created_at = time_column("When", linkify=True)
    vantage = tables.Column("From")
    host = tables.Column()
    verdict = BadgeColumn()
    run_by = tables.Column(order_by="run_by__email")


class ProbeFilter(django_filters.FilterSet):
    q = Search("host", "run_by__email")

    class Meta:
        model = NetworkProbe
        fields = ["q", "verdict"]


class Network(AroundPool, ListPage):
    title = "Network"
    intro = "Whoever reaches an engine directly skips the gateway and its salt. A probe shows who can."
    template_name = "isolation/surroundings/network.html"
    table_class = ProbeTable
    filterset_class = ProbeFilter
    empty = "No probe yet. An operator gets a command above, and runs it on the other host."

    def get_queryset(self) -> QuerySet[NetworkProbe]:
        return self.pool.network_probes.select_related("pool", "run_by")

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        classes = self.pool.grants.current().values("tenant__data_class")
        demanding = DataClass.objects.filter(pk__in=classes, needs_network_probe=True)
        return super().get_context_data(demanding=demanding, **kwargs)


class SetAddresses(AroundPool, FormPage):
    title = "Inter-node addresses"
    intro = (
        "A change makes the last probe from a tenant-side host out of date, and ends the declaration on the network."
    )
    tab = TAB
    permission = Permission.MANAGE_POOLS
    form_class = AddressesForm

    def get_initial(self) -> dict[str, Any]:
        return {"addresses": "\n".join(map(str, self.pool.inter_node_addresses.all()))}

    def perform(self, form: AddressesForm) -> HttpResponse:
        set_addresses(self.user, self.pool, **form.cleaned_data)
        return self.done("The addresses are saved.", self.back)


class IssueCommand(AroundPool):
    tab = TAB
    permission = Permission.MANAGE_POOLS

    @property
    def title(self) -> str:
        return f"Run this on {VANTAGES[self.kwargs['vantage']]}"

    def post(self, request: HttpRequest, slug: str, vantage: str) -> HttpResponse:
        if vantage not in VANTAGES:
            raise Http404
        try:
            issued = issue_token(self.user, self.pool, vantage)
        except ValidationError as error:
            messages.error(request, " ".join(error.messages))
            return redirect(self.back)
        return show_once(self, "isolation/surroundings/command.html", issued=issued)


class ProbeDetail(AroundPool, Page):
    template_name = "isolation/surroundings/probe.html"
    tab = TAB

    @cached_property
    def probe(self) -> NetworkProbe:
        return get_object_or_404(self.pool.network_probes, pk=self.kwargs["pk"])

    @property
    def title(self) -> str:
        return str(self.probe)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        rows = zip(self.probe.results, self.probe.observations, strict=True)
        return super().get_context_data(probe=self.probe, rows=list(rows))
