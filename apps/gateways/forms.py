from typing import Any

from django import forms

from apps.common.forms import paragraph, service_fields
from apps.gateways.models import Key
from apps.tenants.models import LIMIT_FIELDS


class KeyForm(forms.Form):
    name = forms.CharField(
        label="What is the key for?", max_length=100, help_text="Such as “production” or “nightly batch”."
    )
    days = forms.IntegerField(label="Days until it expires", required=False)

    def __init__(self, *args: Any, longest: int, endpoints: dict[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["days"].help_text = f"At most {longest}, which is what it gets if you leave this empty."
        if len(endpoints) > 1:
            self.fields["gateway"] = forms.ChoiceField(
                label="At which endpoint?",
                help_text="Your models are behind several gateways, and a key works at one.",
                choices=list(endpoints.items()),
                widget=forms.RadioSelect,
            )
        self.fields |= service_fields(Key, *LIMIT_FIELDS)

    def limits(self) -> list[forms.BoundField]:
        return [self[name] for name in LIMIT_FIELDS]


class RotateKeyForm(forms.Form):
    overlap_hours = forms.IntegerField(
        label="For how many hours should the old key go on working?",
        initial=24,
        help_text="Long enough to put the new key everywhere. Give 0 if the old one has leaked.",
    )


class RevokeKeyForm(forms.Form):
    reason = paragraph("Why?", required=False)
