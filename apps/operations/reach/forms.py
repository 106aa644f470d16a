from datetime import date
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.core.validators import MinValueValidator
from django.utils import timezone

from apps.catalog.models import ServedModel
from apps.common.forms import DateInput


class Question(forms.Form):
    """For the page and the API alike."""

    model = forms.ModelChoiceField(
        ServedModel.objects.all(),
        to_field_name="name",
        empty_label=None,
        error_messages={"invalid_choice": "No model has this name."},
    )
    date = forms.DateField(
        required=False, widget=DateInput, initial=timezone.localdate, validators=[MinValueValidator(date(1970, 1, 1))]
    )

    def clean_date(self) -> Any:
        today = timezone.localdate()
        day = self.cleaned_data["date"] or today
        if day > today:
            raise ValidationError("Choose today or an earlier day.")
        return day
