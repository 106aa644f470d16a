from typing import Any

from django import forms
from django.conf import settings
from django.utils import timezone

from apps.catalog.boundaries import Boundary
from apps.catalog.models import Pool, Rate, ServedModel
from apps.common.forms import DateInput, service_fields

BOUNDARY_CHOICES = [(boundary.value, f"{boundary.label}: {boundary.meaning}") for boundary in Boundary]


class EndpointsForm(forms.Form):
    urls = forms.CharField(
        label="Where does vLLM answer?",
        help_text="One URL a line, such as http://vllm.internal:8000. Several lines are replicas of one pool.",
        max_length=10_000,
        widget=forms.Textarea({"rows": 2}),
    )
    api_key = forms.CharField(
        label="The engine's API key",
        help_text="If vLLM runs with --api-key. It goes to Vault, and this page cannot read it back.",
        max_length=1000,
        required=False,
        widget=forms.PasswordInput({"autocomplete": "off"}),
    )

    def clean_urls(self) -> list[str]:
        return self.cleaned_data["urls"].split()


class PoolForm(forms.Form):
    """What an operator states about a pool. The rest is read from its engines."""

    name = forms.CharField(label="What is the pool called?", max_length=100)
    boundary = forms.ChoiceField(
        label="What keeps its tenant apart from others?",
        help_text="Only a shared process takes more than one tenant.",
        choices=BOUNDARY_CHOICES,
        initial=Boundary.SHARED_PROCESS.value,
        widget=forms.RadioSelect,
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields |= service_fields(Pool, "tee", "accelerators")
        accelerators: Any = self.fields["accelerators"]
        accelerators.label = "Which accelerators does it run on?"
        accelerators.help_text = "Needed for a MIG slice or anything stronger. They are kept under Accelerators."


class RegisterPoolForm(EndpointsForm, PoolForm):
    field_order = ["name", "urls", "api_key"]


class RateForm(forms.Form):
    starts_on = forms.DateField(
        label="From which day?",
        help_text="A past day prices that usage again. A second rate for one day corrects the first.",
        initial=timezone.localdate,
        widget=DateInput,
    )
    model = forms.ModelChoiceField(
        ServedModel.objects.none(), label="For which model?", required=False, empty_label="All of the pool's"
    )

    def __init__(self, *args: Any, pool: Pool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["model"].queryset = pool.served_models.all()  # type: ignore[attr-defined]
        for name, field in service_fields(Rate, "input", "cached_input", "output").items():
            field.label = f"{field.label}, in {settings.CURRENCY} for a million tokens"
            self.fields[name] = field
