from functools import cached_property
from hashlib import sha256
from typing import Any

import django_filters
import django_tables2 as tables
from django.conf import settings
from django.db.models import Count, Q, QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.catalog.boundaries import Boundary
from apps.catalog.forms import RateForm, RegisterPoolForm
from apps.catalog.models import Pool
from apps.catalog.services import engines, pools, rates
from apps.common.forms import ReasonForm
from apps.common.lists import BadgeColumn, ListPage, NamesColumn, NumberColumn, Search
from apps.common.permissions import Permission
from apps.common.views import Button, Crumb, FormPage, Page, Titled
from apps.jobs.models import UNFINISHED, Job


class PoolTable(tables.Table):
    name = tables.Column("Pool", linkify=True)
    readiness = BadgeColumn("State", orderable=False)
    boundary = tables.Column()
    served_models = NamesColumn("Models")
    engine_version = tables.Column("vLLM", orderable=False)
    tenants = NumberColumn()
    rate_count = tables.Column("Rates")

    def render_rate_count(self, value: int) -> str:
        return "Set" if value else "Not set"


class PoolFilter(django_filters.FilterSet):
    q = Search("name", "slug", "served_models__name")
    boundary = django_filters.ChoiceFilter(choices=Boundary.choices)


class PoolList(ListPage):
    title = "Pools"
    template_name = "catalog/pools.html"
    permission = Permission.VIEW_POOLS
    table_class = PoolTable
    filterset_class = PoolFilter
    empty = "No pools yet. An operator registers one with the URL of a running vLLM."

    def get_queryset(self) -> QuerySet[Pool]:
        return (
            Pool.objects.with_states()
            .annotate(
                tenants=Count("grants__tenant", filter=Q(grants__ended_at=None), distinct=True),
                rate_count=Count("rates", distinct=True),
            )
            .order_by("name")
        )


class RegisterPool(FormPage):
    title = "Register a pool"
    intro = "Models, version and block size are read from the engine, and a preflight says what to change."
    permission = Permission.MANAGE_POOLS
    form_class = RegisterPoolForm
    submit_label = "Register pool"

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Pools", reverse("pools"))]

    def perform(self, form: RegisterPoolForm) -> HttpResponse:
        pool = pools.register_pool(self.user, **form.cleaned_data)
        return self.done(f"{pool} is registered.", pool)


class OnePool(Titled):
    @cached_property
    def pool(self) -> Pool:
        return get_object_or_404(Pool.objects.with_states(), slug=self.kwargs["slug"])

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Pools", reverse("pools")), (self.pool.name, self.pool.get_absolute_url())]


class PoolDetail(OnePool, Page):
    template_name = "catalog/pool.html"
    permission = Permission.VIEW_POOLS

    @property
    def title(self) -> str:
        return self.pool.name

    @property
    def crumbs(self) -> list[Crumb]:
        return super().crumbs[:1]

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        subjects = [self.pool.job_subject, self.pool.endpoints_subject]
        return super().get_context_data(
            pool=self.pool,
            models=self.pool.served_models.select_related("cleared_for"),
            rates=self.pool.rates.select_related("model"),
            currency=settings.CURRENCY,
            tenants=self.pool.grants.current()
            .order_by("tenant__name")
            .values("tenant__slug", "tenant__name")
            .distinct(),
            working=Job.objects.filter(subject__in=subjects, state__in=UNFINISHED).exists(),
        )


class ReadEngines(OnePool, Button):
    permission = Permission.MANAGE_POOLS

    def perform(self) -> str:
        engines.request_reading(self.user, self.pool)
        return "The engines are being read again."

    def next_page(self) -> Pool:
        return self.pool


class RetirePool(OnePool, FormPage):
    intro = (
        "For a pool that has no tenant left. It is never read or offered again, and its engines and accelerators are "
        "free for another pool. Its checks, usage and bills stay, and its costs run until finance ends them."
    )
    permission = Permission.MANAGE_POOLS
    form_class = ReasonForm
    submit_label = "Retire pool"
    dangerous = True

    @property
    def title(self) -> str:
        return f"Retire {self.pool}"

    def perform(self, form: ReasonForm) -> HttpResponse:
        pools.retire_pool(self.user, self.pool, **form.cleaned_data)
        return self.done(f"{self.pool} is retired.", self.pool)


class SetRate(OnePool, FormPage):
    title = "Set a rate"
    intro = "Rates drive budgets and running cost."
    permission = Permission.SET_RATES
    form_class = RateForm
    template_name = "catalog/set_rate.html"

    def get_form_kwargs(self) -> dict[str, Any]:
        return super().get_form_kwargs() | {"pool": self.pool}

    def get_initial(self) -> dict[str, Any]:
        """A month's page links here with its break-even rates."""
        return {name: self.request.GET.get(name) for name in rates.PRICES}

    def perform(self, form: RateForm) -> HttpResponse:
        prices = rates.preview_rate(self.pool, **form.cleaned_data)
        # Only what was shown is saved.
        shown = repr((form.cleaned_data, [(each.model, each.changes, each.last_day) for each in prices]))
        checked = sha256(shown.encode()).hexdigest()
        if self.request.POST.get("checked") != checked:
            context = self.get_context_data(form=form, prices=prices, checked=checked, currency=settings.CURRENCY)
            return self.render_to_response(context)
        rates.set_rate(self.user, self.pool, **form.cleaned_data)
        return self.done("The rate is set.", self.pool)
