from functools import cached_property
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db.models import F, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from apps.approvals import summary
from apps.approvals.forms.requesting import AnswerForm, RequestForm, WithdrawForm
from apps.approvals.models import AccessRequest, NoteKind, RequestState, Revision
from apps.approvals.options import requested_options
from apps.approvals.services import requesting
from apps.approvals.views.base import OneRequest
from apps.common.locks import serial
from apps.common.permissions import Permission
from apps.common.views import Crumb, FormPage
from apps.tenants.models import Tenant
from apps.tenants.views.base import OneTenant


class AnswersPage(FormPage):
    """The request form. Both of its buttons save a draft, and one goes on to check the answers."""

    template_name = "approvals/form.html"
    form_class = RequestForm

    @property
    def changed_tenant(self) -> Tenant | None:
        return None

    def save(self, answers: dict[str, Any]) -> AccessRequest:
        raise NotImplementedError

    def continue_draft(self, answers: dict[str, Any]) -> AccessRequest | None:
        """The browser's Back button sends a new request's form a second time."""
        drafts = AccessRequest.objects.filter(requester=self.user, state=RequestState.DRAFT, tenant=self.changed_tenant)
        overtaken = Q(tenant__grants__created_at__gt=F("created_at"))
        if draft := drafts.filter(revision__name=answers["name"]).exclude(overtaken).first():
            requesting.save_draft(self.user, draft, **answers)
        return draft

    def get_form_kwargs(self) -> dict[str, Any]:
        return super().get_form_kwargs() | {"tenant": self.changed_tenant, "as_draft": "draft" in self.request.POST}

    def perform(self, form: RequestForm) -> HttpResponse:
        if "draft" in self.request.POST:
            return self.done("Your draft is saved.", self.save(form.cleaned_data))
        with serial():
            access_request = self.save(form.cleaned_data)
            requesting.check_complete(access_request, access_request.draft or access_request.current)
        return redirect("request-check", access_request.pk)


class NewRequest(AnswersPage):
    title = "Request access"
    intro = "Security reads this and chooses where your team runs. You can check your answers before you send them."

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Requests", reverse("requests"))]

    def save(self, answers: dict[str, Any]) -> AccessRequest:
        return self.continue_draft(answers) or requesting.start_request(self.user, **answers)


class NewChange(OneTenant, AnswersPage):
    title = "Request a change or renewal"
    intro = "Your present terms hold until it is approved. Approval starts a new term, so to renew, change nothing."

    def check_tenant(self, tenant: Tenant) -> None:
        tenant.require_owner(self.user, or_holder_of=Permission.CONTROL_TENANTS)

    @property
    def changed_tenant(self) -> Tenant:
        return self.tenant

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if pending := self.tenant.requests.under_review().first():
            messages.warning(request, f"{self.tenant} has this request under review. Amend it, or withdraw it first.")
            return redirect(pending)
        return super().get(request)

    def get_initial(self) -> dict[str, Any]:
        return requesting.starting_answers(self.tenant)

    def save(self, answers: dict[str, Any]) -> AccessRequest:
        return self.continue_draft(answers) or requesting.start_change(self.user, self.tenant, **answers)


class OwnRequest(OneRequest):
    def check_request(self, access_request: AccessRequest) -> None:
        if not access_request.editable_by(self.user):
            raise PermissionDenied("Only the people whose request this is can change it, until it is approved.")

    @cached_property
    def latest(self) -> Revision:
        return self.access_request.draft or self.access_request.current


class EditRequest(OwnRequest, AnswersPage):
    title = "Change your answers"

    @property
    def intro(self) -> str:
        return "Submitting an amendment voids any approval given so far." if self.access_request.under_review else ""

    @property
    def changed_tenant(self) -> Tenant | None:
        return self.access_request.tenant

    def get_initial(self) -> dict[str, Any]:
        return requesting.starting_answers(self.latest)

    def save(self, answers: dict[str, Any]) -> AccessRequest:
        requesting.save_draft(self.user, self.access_request, **answers)
        return self.access_request


class CheckAnswers(OwnRequest, FormPage):
    title = "Check your answers"
    template_name = "approvals/check.html"
    submit_label = "Submit request"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        request, revision = self.access_request, self.latest
        return super().get_context_data(
            revision=revision,
            **summary.page_context(request, revision),
            comparisons=requested_options(request, revision),
            **kwargs,
        )

    def perform(self, form: forms.Form) -> HttpResponse:
        requesting.submit(self.user, self.access_request)
        return self.done("Your request is with security. You will be notified of their decision.", self.access_request)


class AnswerQuestion(OwnRequest, FormPage):
    title = "Answer security's question"
    form_class = AnswerForm
    submit_label = "Send answer"

    @property
    def intro(self) -> str:
        question = self.access_request.current.notes.filter(kind=NoteKind.QUESTION).last()
        return f"{question.author} asked: {question.text}" if question else ""

    def perform(self, form: AnswerForm) -> HttpResponse:
        requesting.answer(self.user, self.access_request, form.cleaned_data["text"])
        return self.done("Your answer is with security.", self.access_request)


class Withdraw(OwnRequest, FormPage):
    title = "Withdraw this request"
    intro = "It stays on record, and you can submit it again."
    form_class = WithdrawForm
    submit_label = "Withdraw"

    def perform(self, form: WithdrawForm) -> HttpResponse:
        requesting.withdraw(self.user, self.access_request, form.cleaned_data["text"])
        return self.done("The request is withdrawn.", self.access_request)


class DiscardDraft(OwnRequest, FormPage):
    title = "Discard this draft"
    intro = "What you have not submitted is deleted."
    submit_label = "Discard draft"
    dangerous = True

    def perform(self, form: forms.Form) -> HttpResponse:
        requesting.discard_draft(self.user, self.access_request)
        return self.done("The draft is discarded.", "requests")
