from functools import cached_property
from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404

from apps.common.forms import ReasonForm
from apps.common.permissions import Permission
from apps.common.views import Button, Crumb, FormPage, Page
from apps.isolation.models import CheckRun
from apps.isolation.results import summarise
from apps.isolation.services import accepting, requesting
from apps.tenants.views.base import OneTenant


class OneCheck(OneTenant):
    @cached_property
    def check(self) -> CheckRun:
        return get_object_or_404(CheckRun, grant__tenant=self.tenant, pk=self.kwargs["pk"])

    @property
    def crumbs(self) -> list[Crumb]:
        return [*super().crumbs, ("Isolation", self.url("tenant-isolation"))]


class CheckDetail(OneCheck, Page):
    """An owner sees the verdict on the tenant's own page, but not the engines behind it."""

    template_name = "isolation/check.html"
    permission = Permission.VIEW_ISOLATION

    @property
    def title(self) -> str:
        return str(self.check)

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        check = self.check
        return super().get_context_data(
            check=check, summaries=summarise(check.results), acceptable=not accepting.why_not_acceptable(check)
        )


class AcceptCheck(OneCheck, FormPage):
    title = "Accept an inconclusive check"
    permission = Permission.REVIEW_REQUESTS
    form_class = ReasonForm
    submit_label = "Accept and go live"

    @property
    def intro(self) -> str:
        return f"{self.check.grant} goes live on your word, without proof of isolation. {self.check.explanation}"

    def perform(self, form: ReasonForm) -> HttpResponse:
        accepting.accept(self.user, self.check, form.cleaned_data["reason"])
        return self.done("Your acceptance is recorded.", self.tenant)


class RequestCheck(OneTenant, Button):
    permission = Permission.RETRY_JOBS

    def perform(self) -> str:
        requesting.request_check(self.user, self.tenant)
        return "The check has been started."

    def next_page(self) -> str:
        return self.url("tenant-isolation")
