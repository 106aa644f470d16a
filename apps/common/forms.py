from typing import Any

from django import forms
from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.forms.renderers import TemplatesSetting


class Renderer(TemplatesSetting):
    form_template_name = "common/form.html"
    field_template_name = "common/field.html"


class DateInput(forms.DateInput):
    input_type = "date"


def paragraph(label: str, **options: Any) -> forms.CharField:
    return forms.CharField(label=label, max_length=2000, widget=forms.Textarea({"rows": 3}), **options)


class ReasonForm(forms.Form):
    reason = paragraph("Why?", help_text="This goes in the audit log.")


def add_errors(form: forms.BaseForm, error: ValidationError) -> None:
    """Shows a service's refusal beside the field it names, or on top if the form has no such field."""
    by_field = error.message_dict if hasattr(error, "error_dict") else {NON_FIELD_ERRORS: error.messages}
    for field, messages in by_field.items():
        for message in messages:
            form.add_error(field if field in form.fields else None, message)
