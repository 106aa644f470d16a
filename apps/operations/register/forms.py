from collections.abc import Sequence
from typing import Any

from django import forms

from apps.accounts.models import User
from apps.common.forms import DateInput, paragraph
from apps.operations.register.models import LONGEST_INTERVAL_DAYS, Duty


class PersonField(forms.ModelChoiceField):
    """Offers those whose roles let them do the task."""

    def __init__(self, duty: Duty, **options: Any) -> None:
        able = User.objects.filter(is_active=True, roles__overlap=duty.guide.roles)
        super().__init__(able, empty_label="Choose a person", **options)

    def label_from_instance(self, obj: User) -> str:
        return f"{obj.name} ({obj.email})" if obj.name else obj.email


class AssignForm(forms.Form):
    due_on = forms.DateField(label="When is it next due?", widget=DateInput)
    every_days = forms.IntegerField(
        label="How many days between one time and the next?", min_value=1, max_value=LONGEST_INTERVAL_DAYS
    )

    def __init__(self, *args: Any, duty: Duty, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        hint = f"Someone with {duty.guide.who}."
        self.fields["accountable"] = PersonField(duty, label="Who is accountable?", help_text=hint)
        self.order_fields(["accountable"])
        self.initial = {
            "accountable": duty.accountable,
            "due_on": duty.due_on or duty.due_if_done_today,
            "every_days": duty.every_days,
        }


class NamePeopleForm(forms.Form):
    def __init__(self, *args: Any, duties: Sequence[Duty], user: User, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for duty in duties:
            self.fields[duty.kind] = PersonField(
                duty,
                label=f"{duty}, every {duty.every_days} days",
                help_text=f"{duty.guide.why} It takes {duty.guide.who}.",
                initial=user if duty.can_be_done_by(user) else None,
                required=False,
            )

    def clean(self) -> dict[str, Any]:
        named = {kind: person for kind, person in self.cleaned_data.items() if person}
        if not named and not self.errors:
            raise forms.ValidationError("Choose a person for at least one task.")
        return named


class DoneForm(forms.Form):
    note = paragraph("What did you look at, and what did you find?", help_text="Auditors read this.")


class RecertifyForm(forms.Form):
    fingerprint = forms.CharField(widget=forms.HiddenInput)
    note = paragraph("Note", help_text="Such as who confirmed it for the team, and what was removed.", required=False)
