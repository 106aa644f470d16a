from functools import cached_property
from typing import Any

import django_filters
import django_tables2 as tables
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.decorators import method_decorator
from django.views.decorators.debug import sensitive_post_parameters

from apps.common.lists import ListPage, NamesColumn, Search
from apps.common.permissions import Permission, require
from apps.common.templatetags.ui import badge
from apps.common.views import Crumb, FormPage
from apps.operations.releases import queries, services
from apps.operations.releases.comparison import ALLOWLIST
from apps.operations.releases.forms import ReviewForm, StagingForm
from apps.operations.releases.models import Release, ReleaseState


class ReleaseTable(tables.Table):
    version = tables.Column("Release", linkify=True)
    state = tables.Column("Review")
    pools = tables.Column("In production on", empty_values=(), orderable=False)
    sightings = NamesColumn("Seen on")
    noticed_at = tables.DateTimeColumn(verbose_name="First seen", short=False)

    @cached_property
    def running(self) -> dict[str, Any]:
        return queries.in_production()

    def render_version(self, record: Release) -> str:
        return str(record)

    def render_state(self, record: Release) -> str:
        return badge(record.get_state_display(), record.tone)

    def value_state(self, value: str) -> str:
        return value

    def value_pools(self, record: Release) -> str:
        return ", ".join(map(str, self.running.get(record.fingerprint, ())))

    def render_pools(self, record: Release) -> str:
        return self.value_pools(record) or "—"


class ReleaseFilter(django_filters.FilterSet):
    q = Search("version", "sightings__pool__name", "routes")
    state = django_filters.ChoiceFilter(label="Review", choices=ReleaseState.choices)


class ReleaseList(ListPage):
    title = "Engine releases"
    intro = "Each vLLM version and set of routes that a pool or a staging endpoint has shown, and its review."
    template_name = "operations/releases/list.html"
    permission = Permission.VIEW_INFRASTRUCTURE
    table_class = ReleaseTable
    filterset_class = ReleaseFilter
    empty = "No release yet. The first appears within a minute of a pool being registered."

    def get_queryset(self) -> QuerySet[Release]:
        return Release.objects.prefetch_related("sightings__pool")


class UnderReleases(FormPage):
    @property
    def crumbs(self) -> list[Crumb]:
        return [(ReleaseList.title, reverse("releases"))]


@method_decorator(sensitive_post_parameters("api_key"), name="dispatch")
class ReadStaging(UnderReleases):
    title = "Read a staging endpoint"
    intro = "So that a release is reviewed before the upgrade. No tenant's request goes to this engine."
    permission = Permission.MANAGE_POOLS
    form_class = StagingForm
    submit_label = "Read the engine"

    def perform(self, form: StagingForm) -> HttpResponse:
        release = services.read_staging(self.user, **form.cleaned_data)
        return self.done(f"The staging endpoint runs {release}.", release)


class ReleasePage(UnderReleases):
    template_name = "operations/releases/release.html"
    form_class = ReviewForm

    def check_access(self) -> None:
        reviewing = self.request.method == "POST"
        require(self.user, Permission.REVIEW_REQUESTS if reviewing else Permission.VIEW_INFRASTRUCTURE)

    @cached_property
    def release(self) -> Release:
        return get_object_or_404(Release, pk=self.kwargs["pk"])

    @property
    def title(self) -> str:
        return str(self.release)

    def get_form_kwargs(self) -> dict[str, Any]:
        return super().get_form_kwargs() | {"release": self.release}

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(
            release=self.release,
            pools=queries.in_production().get(self.release.fingerprint, []),
            sightings=self.release.sightings.select_related("pool"),
            reviews=self.release.reviews.select_related("reviewer"),
            allowlist=sorted(ALLOWLIST),
            **kwargs,
        )

    def perform(self, form: ReviewForm) -> HttpResponse:
        review = services.review(self.user, self.release, **form.cleaned_data)
        return self.done(f"{self.release} is {review.get_decision_display().lower()}.", self.release)
