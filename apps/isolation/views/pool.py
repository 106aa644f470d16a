from functools import cached_property
from typing import Any

import django_filters
import django_tables2 as tables
from django import forms
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.catalog.models import Fault, Pool
from apps.common.forms import ReasonForm
from apps.common.lists import BadgeColumn, ListPage, NumberColumn, Search
from apps.common.permissions import Permission
from apps.common.views import Crumb, FormPage, Page, Titled
from apps.isolation.checking.duration import estimates
from apps.isolation.export import latest_run
from apps.isolation.models import CheckRun, Depth, PoolRun, Schedule
from apps.isolation.models.runs import VERDICTS
from apps.isolation.services import accepting, containment, requesting
from apps.isolation.standing import proof_of
from apps.isolation.views.proofs import ProofList
from apps.jobs.kinds import JobKind
from apps.jobs.models import Job, JobState
from tenancy_probe.verdict import Verdict

MOST_GRANTS_SHOWN = 20


class OnePool(Titled):
    permission: Permission | None = Permission.VIEW_ISOLATION

    @cached_property
    def pool(self) -> Pool:
        return get_object_or_404(Pool, slug=self.kwargs["slug"])

    @property
    def pool_url(self) -> str:
        return reverse("proof", args=[self.pool.slug])

    @property
    def crumbs(self) -> list[Crumb]:
        return [(ProofList.title, reverse("proofs")), (self.pool.name, self.pool_url)]


class RunTable(tables.Table):
    finished_at = tables.DateTimeColumn(verbose_name="Finished", short=False, linkify=True)
    verdict = BadgeColumn()
    occasion = tables.Column()
    whole_pool = tables.Column("Judged")
    depth = tables.Column()
    requests = NumberColumn()
    seconds = NumberColumn(orderable=False)

    def render_whole_pool(self, value: bool) -> str:
        return "Every tenant" if value else "Some tenants"

    def render_seconds(self, value: float) -> str:
        return f"{value:,.1f}"


class RunFilter(django_filters.FilterSet):
    q = Search("occasion", "checks__grant__tenant__slug", "checks__grant__tenant__name")
    verdict = django_filters.ChoiceFilter(choices=VERDICTS)
    depth = django_filters.ChoiceFilter(choices=Depth.choices)


class PoolProof(OnePool, ListPage):
    template_name = "isolation/proof.html"
    table_class = RunTable
    filterset_class = RunFilter
    empty = "No run yet. The first checks the pool's endpoints, a moment after it is registered."

    @property
    def title(self) -> str:
        return f"Proof of {self.pool}"

    @property
    def crumbs(self) -> list[Crumb]:
        return super().crumbs[:1]

    def get_queryset(self) -> QuerySet[PoolRun]:
        return self.pool.runs.select_related("pool").defer("measurements", "findings")

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        pool = self.pool
        job = Job.objects.filter(kind=JobKind.CHECK_POOL, subject=pool.job_subject).first()
        unpassed = CheckRun.objects.standing().filter(grant__pool=pool).exclude(verdict=Verdict.PASS)
        unpassed = unpassed.select_related("grant__tenant", "grant__model").order_by("verdict", "-pk")
        return super().get_context_data(
            pool=pool,
            proof=proof_of(pool),
            schedule=Schedule.load(),
            estimates=estimates(pool),
            latest=latest_run(pool),
            baseline=PoolRun.objects.filter(pool=pool).without_samples().baseline(),
            job=job if job and job.state != JobState.DONE else None,
            unpassed=unpassed[:MOST_GRANTS_SHOWN],
            faults=pool.faults.all()[:MOST_GRANTS_SHOWN],
            acceptance=accepting.acceptance_of(pool),
            caching_off=accepting.has_caching_off(pool),
            **kwargs,
        )


class FaultDetail(OnePool, Page):
    template_name = "isolation/fault.html"

    @cached_property
    def fault(self) -> Fault:
        return get_object_or_404(self.pool.faults, pk=self.kwargs["pk"])

    @property
    def title(self) -> str:
        return str(self.fault)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(fault=self.fault, exposure=containment.exposure(self.fault))


class RunForm(forms.Form):
    depth = forms.ChoiceField(label="How deep?", widget=forms.RadioSelect, initial=Depth.STANDARD)

    def __init__(self, *args: Any, pool: Pool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["depth"].choices = [  # type: ignore[attr-defined]
            (each.depth, f"{each.depth.label}: {each.requests:,} requests, {each.in_words}") for each in estimates(pool)
        ]


class StartRun(OnePool, FormPage):
    intro = (
        "It sends one request at a time, each for one output token, and none is billed. A standard run finds a salt "
        "that is always lost. A thorough one also bounds an occasional loss under 5% of requests. "
        "Whatever has failed is checked too, and a pass puts it back in service."
    )
    permission = Permission.RETRY_JOBS
    form_class = RunForm
    submit_label = "Start the run"

    @property
    def title(self) -> str:
        return f"Check {self.pool}"

    def get_form_kwargs(self) -> dict[str, Any]:
        return super().get_form_kwargs() | {"pool": self.pool}

    def perform(self, form: RunForm) -> HttpResponse:
        requesting.request_run(self.user, self.pool, thorough=form.cleaned_data["depth"] == Depth.THOROUGH)
        return self.done("The run has been started.", self.pool_url)


class AcceptPool(OnePool, FormPage):
    title = "Accept that the cache cannot be checked"
    intro = (
        "Prefix caching is off, so nothing leaks through it and no check can show that salts work. Grants on this pool "
        "will go live on your word, if that is their only doubt and you neither own nor asked for them."
    )
    permission = Permission.REVIEW_REQUESTS
    form_class = ReasonForm
    submit_label = "Accept for this pool"

    def perform(self, form: ReasonForm) -> HttpResponse:
        accepting.accept_pool(self.user, self.pool, form.cleaned_data["reason"])
        return self.done("Your acceptance is recorded.", self.pool_url)


class WithdrawAcceptance(OnePool, FormPage):
    title = "Withdraw the acceptance"
    intro = "No further grant goes live under it. Those that are live stay so, and are unproven after their next check."
    permission = Permission.REVIEW_REQUESTS
    form_class = ReasonForm
    submit_label = "Withdraw"

    def perform(self, form: ReasonForm) -> HttpResponse:
        accepting.withdraw_acceptance(self.user, self.pool, form.cleaned_data["reason"])
        return self.done("The acceptance is withdrawn.", self.pool_url)
