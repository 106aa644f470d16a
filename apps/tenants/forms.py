from django import forms

from apps.common.forms import DateInput, paragraph
from apps.tenants.models import SeparationKind, Tenant
from apps.tenants.services.policy import MAX_DAYS


class TenantChoice(forms.ModelChoiceField):
    def __init__(self, label: str) -> None:
        super().__init__(Tenant.objects.current(), label=label, to_field_name="slug", empty_label="Choose a tenant")

    def label_from_instance(self, tenant: Tenant) -> str:
        # Two tenants may have one name.
        return f"{tenant} ({tenant.slug})"


class SeparationForm(forms.Form):
    first = TenantChoice("Keep this tenant")
    second = TenantChoice("Apart from this one")
    kind = forms.ChoiceField(
        label="How far apart?",
        choices=[
            (SeparationKind.CACHE.value, "Never share a cache: they may use one pool, each with its own salt."),
            (SeparationKind.PROCESS.value, "Never share a process: they may use neither one pool nor one cache."),
        ],
        widget=forms.RadioSelect,
    )
    reason = paragraph("Why?", help_text="Their owners do not see this.")


class ExceptionForm(forms.Form):
    until = forms.DateField(
        label="Until which day?",
        help_text=f"At most {MAX_DAYS} days ahead. It lapses after that day.",
        widget=DateInput,
    )
    reason = paragraph("Why may it stand?", help_text="This goes in the audit log.")


class ProposalForm(forms.Form):
    name = forms.CharField(label="What is the group called?", max_length=100)
    tenants = forms.CharField(
        label="Which tenants would share a cache?",
        help_text="Their short names, one a line, your own included. Ask the other owners for theirs.",
        max_length=2000,
        widget=forms.Textarea({"rows": 3}),
    )
    purpose = paragraph("What do they have in common?", help_text="The other owners and security decide on this.")

    def clean_tenants(self) -> list[str]:
        return self.cleaned_data["tenants"].replace(",", " ").split()
