from typing import Any

from django import forms

from apps.catalog.models import Pool
from apps.common.forms import paragraph
from apps.operations.releases.models import Release, ReleaseState


class StagingForm(forms.Form):
    url = forms.CharField(
        label="What is the staging engine's URL?",
        help_text="vLLM itself, such as http://vllm-staging.internal:8000, started with the flags of production.",
        max_length=300,
    )
    api_key = forms.CharField(
        label="What is its API key?",
        help_text="It is used for this one reading, and kept nowhere.",
        max_length=1000,
        required=False,
        widget=forms.PasswordInput({"autocomplete": "off"}),
    )
    pool = forms.ModelChoiceField(
        Pool.objects.in_service(),
        label="Which pool is to be upgraded?",
        help_text="The routes are compared with that pool's last reviewed release.",
        to_field_name="slug",
        required=False,
        empty_label="None in particular",
    )


class ReviewForm(forms.Form):
    CHOICES = ((ReleaseState.SIGNED_OFF, "Sign it off"), (ReleaseState.REJECTED, "Reject it"))

    def __init__(self, *args: Any, release: Release, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        choices = [choice for choice in self.CHOICES if choice[0] != release.state]
        self.fields["decision"] = forms.ChoiceField(
            label="What is your decision?", choices=choices, widget=forms.RadioSelect
        )
        self.fields["note"] = paragraph("Why?", help_text="Name the release notes and advisories that you read.")
