from typing import Any

from django.conf import settings
from django.forms import model_to_dict
from django.http import HttpResponse
from django.urls import reverse

from apps.chargeback.forms import SettingsForm
from apps.chargeback.models import BillingSettings
from apps.chargeback.services.settings import change_settings
from apps.common.permissions import Permission
from apps.common.views import Crumb, FormPage, Page


class Settings(Page):
    title = "Billing settings"
    template_name = "chargeback/settings.html"
    permission = Permission.VIEW_COSTS

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(
            chosen=BillingSettings.load(), currency=settings.CURRENCY, time_zone=settings.TIME_ZONE
        )


class ChangeSettings(FormPage):
    title = "Change the billing settings"
    intro = "Months that are closed keep what they had."
    permission = Permission.MANAGE_BILLING
    form_class = SettingsForm

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Billing settings", reverse("billing-settings"))]

    def get_initial(self) -> dict[str, Any]:
        return model_to_dict(BillingSettings.load(), BillingSettings.EDITABLE)

    def perform(self, form: SettingsForm) -> HttpResponse:
        change_settings(self.user, **form.cleaned_data)
        return self.done("The billing settings are saved.", "billing-settings")
