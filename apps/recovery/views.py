from functools import cached_property
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render

from apps.accounts.views.sign_in import public
from apps.common.errors import Unavailable
from apps.common.views import FormPage
from apps.gateways.models import KeyHold
from apps.recovery import services
from apps.recovery.models import ReleaseLink


class Ticks(forms.MultipleChoiceField):
    widget = forms.MultipleHiddenInput

    def valid_value(self, value: str) -> bool:
        """The service knows the lists, and names what is not on them."""
        return "\x00" not in value


class ReleaseForm(forms.Form):
    revoke = Ticks(required=False)
    deactivate = Ticks(required=False)
    suspend = Ticks(required=False)


@public
class Release(FormPage):
    template_name = "recovery/release.html"
    form_class = ReleaseForm
    title = "Review and release"
    submit_label = "Shut out what is ticked, and release"

    link: ReleaseLink

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if not (link := services.link_for(kwargs["secret"])):
            return render(request, "recovery/dead_link.html", status=404)
        self.link = link
        return super().dispatch(request, *args, **kwargs)

    @cached_property
    def missing(self) -> list[str]:
        try:
            return services.to_enter_again()
        except Unavailable as error:
            return [f"They cannot be listed. {error}"]

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        lists = {"keys": services.held_keys(), "people": services.held_people(), "tenants": services.held_tenants()}
        return super().get_context_data(hold=KeyHold.in_force(), **lists, **kwargs)

    def perform(self, form: ReleaseForm) -> HttpResponse:
        missing = services.release(self.link, **form.cleaned_data)
        return render(self.request, "recovery/released.html", {"missing": missing})
