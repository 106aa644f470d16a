from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.http import HttpResponse

from apps.approvals.adoption import services
from apps.common.errors import Unavailable
from apps.common.permissions import Permission
from apps.common.views import FormPage
from apps.gateways.views.litellm import OneGateway


class OwnerForm(forms.Form):
    owner = forms.EmailField(
        label="Who owns the teams for which LiteLLM names no administrator?",
        help_text="The e-mail address of someone who has an account here. They can hand each tenant on later.",
    )


class ImportTeams(OneGateway, FormPage):
    title = "Import teams"
    intro = "Each becomes a request for security to classify. Its keys gain a salt once it is approved and checked."
    template_name = "gateways/adopt.html"
    permission = Permission.IMPORT_TENANTS
    form_class = OwnerForm
    submit_label = "Submit the requests"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        try:
            kwargs["candidates"] = services.preview(self.user, self.gateway)
        except ValidationError as error:
            kwargs["error"] = " ".join(error.messages)
        except Unavailable as error:
            kwargs["error"] = str(error)
        return super().get_context_data(**kwargs)

    def perform(self, form: OwnerForm) -> HttpResponse:
        found = services.import_teams(self.user, self.gateway, **form.cleaned_data)
        return self.done(f"Requests submitted: {sum(not each.skipped for each in found):,}.", self.gateway)
