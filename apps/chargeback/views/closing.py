"""The steps of a month's end."""

from functools import cached_property
from typing import Any

from django.http import HttpResponse

from apps.chargeback.cautions import warnings_of
from apps.chargeback.forms import CloseForm
from apps.chargeback.models import Month
from apps.chargeback.months import objection_to_closing, objection_to_issuing
from apps.chargeback.services import closing
from apps.chargeback.views.base import OneMonth
from apps.common.permissions import Permission
from apps.common.views import Button, FormPage


class MonthChange(OneMonth):
    permission = Permission.MANAGE_BILLING

    def next_page(self) -> Month:
        return self.month


class Step(MonthChange, FormPage):
    template_name = "chargeback/step.html"

    @cached_property
    def warnings(self) -> list[str]:
        return warnings_of(self.book, self.sources)


class Close(Step):
    intro = "Closing stores these figures for you to check. You can reopen the month until you issue it."
    form_class = CloseForm
    submit_label = "Close month"

    @property
    def title(self) -> str:
        return f"Close {self.month}"

    @cached_property
    def objection(self) -> str:
        return objection_to_closing(self.month)

    def perform(self, form: CloseForm) -> HttpResponse:
        month = closing.close(self.user, self.month.first_day, **form.cleaned_data)
        return self.done(f"{month} is closed. Check the statements, then issue them.", month)

    def form_invalid(self, form: CloseForm) -> HttpResponse:
        # The refusal goes on to list the warnings, for the API. This page has them already.
        del form.errors.get("accept_warnings", [])[1:]
        return super().form_invalid(form)


class Issue(Step):
    intro = "Each statement gets its number and goes to its tenant. From then on only an adjustment can correct it."
    submit_label = "Issue statements"

    @property
    def title(self) -> str:
        return f"Issue the statements for {self.month}"

    @cached_property
    def objection(self) -> str:
        return objection_to_issuing(self.month)

    def perform(self, form: Any) -> HttpResponse:
        return self.done("The statements are issued.", closing.issue(self.user, self.month.first_day))


class Reopen(MonthChange, Button):
    def perform(self) -> str:
        return f"{closing.reopen(self.user, self.month.first_day)} is open again."


class SetMode(MonthChange, Button):
    showback = False

    def perform(self) -> str:
        month = closing.set_showback(self.user, self.month.first_day, self.showback)
        return f"{month} is {month.mode}."
