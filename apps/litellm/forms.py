from typing import Any

from django import forms

from apps.litellm.models import Unadopted


class ProxiesForm(forms.Form):
    proxies = forms.CharField(
        label="Where does each proxy answer?",
        help_text="One URL a line, such as http://litellm-1.internal:4000. List every proxy, not a load balancer.",
        max_length=10_000,
        widget=forms.Textarea({"rows": 2}),
    )
    master_key = forms.CharField(
        label="LiteLLM's master key",
        help_text="It is tried on each proxy and then goes to Vault. No page shows it again.",
        max_length=1000,
        widget=forms.PasswordInput({"autocomplete": "off"}),
    )

    def clean_proxies(self) -> list[str]:
        return self.cleaned_data["proxies"].split()


class SettingsForm(forms.Form):
    url = forms.CharField(
        label="Which URL do tenants call?", help_text="Such as https://llm.example.com/v1.", max_length=290
    )
    internal_url = forms.CharField(
        label="Do workers reach that endpoint by another URL?",
        help_text="Isolation checks go through it. Leave it empty if they can use the tenants' URL.",
        max_length=290,
        required=False,
    )
    unadopted = forms.ChoiceField(
        label="What happens to teams and keys that are not adopted yet?",
        help_text="Either way they never get a tenant's salt, and their calls to other providers are untouched.",
        choices=Unadopted.choices,
        widget=forms.RadioSelect,
    )
    observe_only = forms.BooleanField(
        label="Only observe",
        help_text="Nothing in LiteLLM is changed, no call is salted or refused, and no tenant goes live.",
        required=False,
    )


class RegisterForm(SettingsForm, ProxiesForm):
    name = forms.CharField(
        label="What is the gateway called?", help_text="Such as litellm-eu. It cannot be changed later.", max_length=50
    )
    field_order = ["name", "proxies", "master_key"]


class EditForm(SettingsForm):
    def __init__(self, *args: Any, has_live_grants: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if has_live_grants:
            self.fields["end_grants"] = forms.BooleanField(
                label="If it is to only observe, end every live grant behind it",
                help_text="Their keys go on working, with no salt. Owners and security are told.",
                required=False,
            )


class OwnerForm(forms.Form):
    owner = forms.EmailField(
        label="Who owns the teams for which LiteLLM names no administrator?",
        help_text="The e-mail address of someone who has an account here. They can hand each tenant on later.",
    )
