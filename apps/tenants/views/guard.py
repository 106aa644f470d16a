from typing import Any

from django import forms
from django.http import HttpResponse

from apps.common.views import FormPage
from apps.tenants.services.guard import WouldBreach


class GuardedFormPage(FormPage):
    """A form that comes back with who would be in breach, and a box to tick for that very list."""

    template_name = "tenants/guarded_form.html"

    @property
    def acknowledgement(self) -> str:
        return self.request.POST.get("acknowledgement", "")

    @property
    def left_unticked(self) -> bool:
        return "previewed" in self.request.POST and not self.acknowledgement

    def values(self, form: forms.BaseForm) -> dict[str, Any]:
        return form.cleaned_data | {"acknowledgement": self.acknowledgement}

    def form_valid(self, form: forms.BaseForm) -> HttpResponse:
        try:
            return super().form_valid(form)
        except WouldBreach as preview:
            return self.render_to_response(self.get_context_data(form=form, preview=preview))
