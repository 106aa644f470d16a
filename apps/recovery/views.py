from typing import Any

from django import forms
from django.http import HttpResponse

from apps.common.permissions import Permission
from apps.common.views import FormPage
from apps.gateways.models import Key, KeyHold
from apps.recovery import services


class ConfirmForm(forms.Form):
    revoke = forms.ModelMultipleChoiceField(Key.objects.all(), required=False, widget=forms.MultipleHiddenInput)


class ConfirmKeys(FormPage):
    permission = Permission.CONFIRM_RESTORE
    template_name = "recovery/confirm.html"
    form_class = ConfirmForm
    title = "Confirm the keys"
    crumbs = (("Home", "/"),)
    submit_label = "Revoke the ticked keys and serve the rest"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        keys = Key.objects.active().select_related("tenant", "created_by").order_by("tenant__name", "name")
        ticked = self.request.POST.getlist("revoke")
        return super().get_context_data(key_hold=KeyHold.in_force(), keys=keys, ticked=ticked, **kwargs)

    def perform(self, form: ConfirmForm) -> HttpResponse:
        services.confirm_keys(self.user, revoke=[key.pk for key in form.cleaned_data["revoke"]])
        return self.done("The keys are being served again.", "home")
