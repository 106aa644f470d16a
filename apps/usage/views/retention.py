from typing import Any

from django import forms
from django.http import HttpResponse
from django.urls import reverse

from apps.common.forms import DateInput, ReasonForm, service_fields
from apps.common.permissions import Permission
from apps.common.views import Crumb, FormPage, Page
from apps.usage import clock
from apps.usage.models import Retention
from apps.usage.rebuilding import request_rebuild
from apps.usage.retention import Holdings, set_retention


class RetentionForm(ReasonForm):
    field_order = ["days", "reason", "drop_now"]

    days = service_fields(Retention, "days")["days"]
    drop_now = forms.BooleanField(
        label="Drop the records that are already older", help_text="This cannot be undone.", required=False
    )


class RebuildForm(forms.Form):
    first = forms.DateField(label="First day", widget=DateInput)
    last = forms.DateField(label="Last day", widget=DateInput, help_text="Days are those of the billing time zone.")


class RetentionPage(Page):
    title = "Retention"
    intro = "How long the record of each call is kept. Roll-ups stay for ever, and so do charts and statements."
    template_name = "usage/retention.html"
    permission = Permission.VIEW_INFRASTRUCTURE

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        return super().get_context_data(holdings=Holdings.load(), **context)


class _UnderRetention(FormPage):
    @property
    def crumbs(self) -> list[Crumb]:
        return [("Retention", reverse("retention"))]


class ChangeRetention(_UnderRetention):
    title = "Change retention"
    intro = "Older records are dropped a day at a time, and any that arrive later are refused."
    permission = Permission.SET_POLICY
    form_class = RetentionForm

    def get_initial(self) -> dict[str, Any]:
        return {"days": Retention.current().days}

    def perform(self, form: RetentionForm) -> HttpResponse:
        set_retention(self.user, **form.cleaned_data)
        return self.done("Saved the retention.", "retention")


class Rebuild(_UnderRetention):
    title = "Rebuild roll-ups"
    intro = "Adds up each day's request records afresh. A day that has lost any of them is left as it is."
    permission = Permission.IMPORT_LOGS
    form_class = RebuildForm
    submit_label = "Rebuild"

    def get_initial(self) -> dict[str, Any]:
        return {"first": clock.today().replace(day=1), "last": clock.today()}

    def perform(self, form: RebuildForm) -> HttpResponse:
        return self.done("The rebuild has been queued.", request_rebuild(self.user, **form.cleaned_data))
