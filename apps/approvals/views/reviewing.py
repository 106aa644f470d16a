from typing import Any

from django.contrib import messages
from django.forms.utils import ErrorDict
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from apps.approvals import summary
from apps.approvals.forms.reviewing import RemarkForm, ReviewForm
from apps.approvals.models import AccessRequest, RequestState
from apps.approvals.queue import waiting_for
from apps.approvals.services import reviewing
from apps.approvals.views.base import OneRequest
from apps.common.permissions import Permission
from apps.common.views import FormPage


class Review(OneRequest, FormPage):
    template_name = "approvals/review.html"
    permission = Permission.REVIEW_REQUESTS
    form_class = ReviewForm

    def check_request(self, access_request: AccessRequest) -> None:
        reviewing.require_impartial(self.user, access_request)

    @property
    def title(self) -> str:
        return f"Review {self.access_request.current.name}"

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return super().get(request) if self.access_request.under_review else redirect(self.access_request)

    def get_form_kwargs(self) -> dict[str, Any]:
        return super().get_form_kwargs() | {"access_request": self.access_request}

    def get_initial(self) -> dict[str, Any]:
        return {"then_next": "queue" in self.request.GET}

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        request = self.access_request
        return super().get_context_data(
            **summary.page_context(request, request.current),
            history=summary.history(request),
            approvers_needed=reviewing.approvers_needed(request),
            others_waiting=waiting_for(self.user).exclude(pk=request.pk).count(),
            **kwargs,
        )

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        current = self.access_request.current
        if request.POST.get("revision") != str(current.number):
            # The terms on that page came from the old revision, so only the remark is kept.
            messages.error(request, f"It was amended while you read it. This is revision {current.number}.")
            initial = self.get_initial() | {"text": request.POST.get("text", "")}
            return self.form_invalid(ReviewForm(initial=initial, access_request=self.access_request))
        form = self.get_form()
        action = request.POST.get("action")
        if action == "approve":
            return super().post(request)
        if action in ("deny", "ask"):
            # The terms play no part in these, so a fault in them must not get in the way.
            for name in set(form.errors) - set(RemarkForm.base_fields):
                del form.errors[name]
            return self.form_invalid(form) if form.errors else self.form_valid(form)
        # Only the pools are being compared again, for another data class.
        form._errors = ErrorDict()
        return self.form_invalid(form)

    def perform(self, form: ReviewForm) -> HttpResponse:
        request, action = self.access_request, self.request.POST["action"]
        remark = {"revision": form.cleaned_data["revision"], "text": form.cleaned_data["text"]}
        if action == "approve":
            reviewing.approve(self.user, request, placements=form.placements(), **remark, **form.terms())
        else:
            (reviewing.deny if action == "deny" else reviewing.ask)(self.user, request, **remark)

        outcomes: dict[str, str] = {
            RequestState.APPROVED: "is approved",
            RequestState.DENIED: "is denied",
        }
        pending = "needs a second approval" if action == "approve" else "waits for the owner's answer"
        messages.success(self.request, f"{request} {outcomes.get(request.state, pending)}.")
        return redirect(self._next_page(form))

    def _next_page(self, form: ReviewForm) -> Any:
        request, queue = self.access_request, waiting_for(self.user)
        if form.cleaned_data["then_next"] and (following := queue.filter(pk__gt=request.pk).first() or queue.first()):
            return reverse("request-review", args=[following.pk], query={"queue": 1})
        return request.tenant if request.state == RequestState.APPROVED else request
