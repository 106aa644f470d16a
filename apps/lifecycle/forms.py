from typing import Any

from django import forms
from django.conf import settings

from apps.common.forms import ReasonForm, paragraph
from apps.salts.models import CacheScope
from apps.tenants.models import TopUp


class RotateForm(ReasonForm):
    ticket = forms.CharField(label="Ticket reference", max_length=100, required=False)


class WindowForm(forms.Form):
    window_day = forms.TypedChoiceField(
        label="On which day?",
        choices=[("", "Any day"), *CacheScope.window_day.field.choices],  # type: ignore[misc]
        coerce=int,
        empty_value=None,
        required=False,
    )
    window_hour = forms.TypedChoiceField(
        label="In which four hours?",
        choices=[(hour, f"{hour:02}:00 to {(hour + 4) % 24:02}:00") for hour in range(24)],
        coerce=int,
    )


class StateForm(ReasonForm):
    reason = paragraph("Why?", help_text="The tenant's owners read this, so name no other tenant.")


class OffboardForm(ReasonForm):
    confirm = forms.CharField(label="Type the tenant's short name to confirm")

    def __init__(self, *args: Any, slug: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["confirm"].help_text = f"It is {slug}."


class TopUpForm(StateForm):
    amount = TopUp.amount.field.formfield(label=f"How much more for this month, in {settings.CURRENCY}?")

    field_order = ["amount", "reason"]
