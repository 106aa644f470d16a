from typing import Any

from django import forms
from django.conf import settings

from apps.approvals.models import Revision
from apps.approvals.options import models_on_offer, pools_open_to
from apps.approvals.services.requesting import NEEDED
from apps.catalog.models import DataClass
from apps.common.forms import paragraph
from apps.tenants.models import PROFILE_FIELDS, TERM_FIELDS, Tenant

_DATA = ["data_description", "data_kinds", "data_class", "cache_mode"]
_LOAD = ["requests_per_day", "typical_input_tokens", "typical_output_tokens", "ttft_objective_ms"]
_SECTIONS = {
    "Team": [name for name in PROFILE_FIELDS if name not in _DATA + _LOAD],
    "Data": _DATA,
    "Models": ["served_models", "preferred_pool"],
    "Expected load": _LOAD,
    # Whether it is untrusted follows from its kind, and then from security.
    "Limits and budget": [name for name in TERM_FIELDS if name not in [*_DATA, *_LOAD, "untrusted"]],
}
ANSWER_FIELDS = [name for names in _SECTIONS.values() for name in names]


class DataClassChoice(forms.ModelChoiceField):
    def label_from_instance(self, obj: Any) -> str:
        return f"{obj.name}: {obj.description}"


class RequestForm(forms.ModelForm):
    data_kinds = forms.MultipleChoiceField(
        label="Which of these could be in a prompt?", required=False, widget=forms.CheckboxSelectMultiple
    )
    data_class = DataClassChoice(
        DataClass.objects.all(),
        label="Which data class is that?",
        help_text="Security has the last word on this.",
        required=False,
        blank=True,
        empty_label="Not sure: work it out from what I ticked",
        widget=forms.RadioSelect,
    )

    class Meta:
        model = Revision
        fields = ANSWER_FIELDS
        labels = {
            "name": "What is the team or customer called?",
            "kind": "Who is it?",
            "purpose": "What will it use the models for?",
            "data_description": "What data will it send?",
            "cache_mode": "How finely should its prompt cache be split?",
            "served_models": "Which models does it need?",
            "budget_stops": "Refuse calls once the budget is spent, and not only warn",
        }
        help_texts = {
            "kind": "External customers are kept on hardware apart from other tenants.",
            "cost_centre": "Where finance books the cost.",
            "cache_mode": "Callers in one cache can guess each other's prompts by timing. Finer gets fewer hits.",
            "requests_per_day": "Rough figures will do.",
            "typical_input_tokens": "About 1.3 a word.",
            "typical_output_tokens": "The length of a reply.",
            "ttft_objective_ms": "Time to first token.",
        }
        widgets = {
            "kind": forms.RadioSelect,
            "cache_mode": forms.RadioSelect,
            "served_models": forms.CheckboxSelectMultiple,
            "purpose": forms.Textarea({"rows": 3}),
            "data_description": forms.Textarea({"rows": 3}),
        }

    def __init__(self, *args: Any, tenant: Tenant | None, as_draft: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        fields: dict[str, Any] = self.fields
        kinds = dict.fromkeys(kind for data_class in DataClass.objects.all() for kind in data_class.kinds)
        fields["data_kinds"].choices = [(kind, kind) for kind in kinds]
        on_offer = models_on_offer(tenant)
        fields["served_models"].queryset = on_offer
        if not on_offer.exists():
            fields["served_models"].help_text = "None is on offer until a pool is registered. Save a draft for now."
        fields["preferred_pool"].queryset = pools_open_to(tenant)
        fields["preferred_pool"].empty_label = "Let security choose"
        fields["monthly_budget"].label = f"Monthly budget, in {settings.CURRENCY}"
        fields["cost_centre"].show_hidden_initial = tenant is not None
        fields["name"].error_messages["required"] = "Give it a name."
        for name, message in NEEDED.items():
            fields[name].required = not as_draft
            fields[name].error_messages["required"] = message
        if self["data_kinds"].data:
            fields["data_class"].required = False

    def clean_cost_centre(self) -> str:
        """Finance may have set another since the page was opened, and a box that was left alone does not undo that."""
        source = self.cleaned_data if "cost_centre" in self.changed_data else self.initial
        return source.get("cost_centre", "")

    def sections(self) -> list[tuple[str, list[forms.BoundField]]]:
        return [(title, [self[name] for name in names]) for title, names in _SECTIONS.items()]


class AnswerForm(forms.Form):
    text = paragraph("Your answer")


class WithdrawForm(forms.Form):
    text = paragraph("Why?", required=False)
