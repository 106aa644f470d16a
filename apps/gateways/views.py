import json
import shlex
from functools import cached_property
from typing import Any

import django_filters
import django_tables2 as tables
from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect

from apps.accounts.views.account import show_once
from apps.catalog.models import BUILTIN, GATEWAY_KINDS
from apps.common.lists import BadgeColumn, ListPage, Search
from apps.common.permissions import Permission
from apps.common.views import Crumb, FormPage, Page
from apps.gateways import services
from apps.gateways.drivers import DRIVERS
from apps.gateways.forms import KeyForm, RevokeKeyForm, RotateKeyForm
from apps.gateways.models import Key
from apps.gateways.selectors import gateway_status, gateway_urls, gateways_in_use
from apps.tenants.models import Tenant
from apps.tenants.views.base import OneTenant
from apps.usage.selectors import last_use_by_key

# The examples work when pasted. They stream, so that they give the charts a TTFT.
_MESSAGES = [{"role": "user", "content": "Say hello."}]


class GatewayPage(Page):
    title = "Gateways"
    intro = "A config counts as applied once every replica that holds a lease has confirmed it."
    template_name = "gateways/gateway.html"
    permission = Permission.VIEW_INFRASTRUCTURE

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        statuses = {name: gateway_status(name) for name in gateways_in_use()}
        builtin = statuses.pop(BUILTIN, None)
        kinds = [
            {
                "title": GATEWAY_KINDS[kind].title,
                "register_route": driver.register_route,
                "list_template": driver.list_template,
                "statuses": [status for status in statuses.values() if status.gateway.kind == kind],
            }
            for kind, driver in DRIVERS.items()
            if driver.register_route
        ]
        return super().get_context_data(status=builtin, others=statuses.values(), kinds=kinds)


class KeyTable(tables.Table):
    name = tables.Column()
    id = tables.Column("Key id", attrs={"td": {"class": "nowrap"}})
    last_four = tables.Column("Ends in")
    state = BadgeColumn(orderable=False)
    gateway_id = tables.Column("Gateway", orderable=False)
    limit_summary = tables.Column("Own limits", orderable=False, attrs={"td": {"class": "sentence"}})
    created_by = tables.Column(order_by="created_by__email")
    expires_at = tables.DateTimeColumn(verbose_name="Expires")
    last_used = tables.DateTimeColumn(verbose_name="Last used", orderable=False, default="Never")
    actions = tables.TemplateColumn(
        template_name="gateways/key_actions.html", orderable=False, exclude_from_export=True
    )

    def render_created_by(self, record: Key) -> str:
        return f"{record.created_by}{'' if record.created_by.is_active else ' (deactivated)'}"


class KeyFilter(django_filters.FilterSet):
    q = Search("name", "last_four", "id", "created_by__email")


class KeyList(OneTenant, ListPage):
    template_name = "gateways/keys.html"
    table_class = KeyTable
    filterset_class = KeyFilter
    empty = "No keys yet. An owner can create one once the tenant is live."

    @property
    def title(self) -> str:
        return f"Keys of {self.tenant}"

    def get_queryset(self) -> QuerySet[Key]:
        return self.tenant.keys.select_related("created_by")

    def get_table(self) -> KeyTable:
        rows, last_use = list(self.filterset.qs), last_use_by_key(self.tenant.slug)
        for key in rows:
            key.last_used = last_use.get(key.pk)
        return KeyTable(rows, exclude=() if any(key.gateway_id != BUILTIN for key in rows) else ["gateway_id"])

    def endpoints(self) -> dict[str, str]:
        return gateway_urls(self.tenant)


class KeyPage(OneTenant, FormPage):
    def check_tenant(self, tenant: Tenant) -> None:
        tenant.require_owner(self.user)

    @cached_property
    def key(self) -> Key:
        return get_object_or_404(self.tenant.keys, pk=self.kwargs["key"])

    @property
    def crumbs(self) -> list[Crumb]:
        return [*super().crumbs, ("Keys", self.url("tenant-keys"))]

    def show_key(self, new: services.NewKey) -> HttpResponse:
        url, grants = new.key.gateway.tenants_url, self.tenant.grants.live().filter(pool__gateway=new.key.gateway)
        model = grants.values_list("model__name", flat=True).first() or "MODEL"
        return show_once(
            self,
            "gateways/new_key.html",
            new=new,
            applied=services.apply_now(new.key),
            curl=curl_example(url, new.secret, model),
            python=python_example(url, new.secret, model),
        )


class CreateKey(KeyPage):
    title = "Create a key"
    template_name = "gateways/create_key.html"
    form_class = KeyForm
    submit_label = "Create key"

    def get_form_kwargs(self) -> dict[str, Any]:
        longest = self.tenant.data_class.max_key_age_days
        return super().get_form_kwargs() | {"longest": longest, "endpoints": gateway_urls(self.tenant)}

    def perform(self, form: KeyForm) -> HttpResponse:
        return self.show_key(services.create_key(self.user, self.tenant, **form.cleaned_data))


class RotateKey(KeyPage):
    form_class = RotateKeyForm
    submit_label = "Rotate key"
    intro = "You get a new key with the same name, term and limits."

    @property
    def title(self) -> str:
        return f"Rotate {self.key}"

    def perform(self, form: RotateKeyForm) -> HttpResponse:
        return self.show_key(services.rotate_key(self.user, self.key, **form.cleaned_data))


class RevokeKey(KeyPage):
    form_class = RevokeKeyForm
    submit_label = "Revoke key"
    dangerous = True
    intro = "Calls with it are refused at once. This cannot be undone."

    def check_tenant(self, tenant: Tenant) -> None:
        tenant.require_owner(self.user, or_holder_of=Permission.CONTROL_TENANTS)

    @property
    def title(self) -> str:
        return f"Revoke {self.key}"

    def perform(self, form: RevokeKeyForm) -> HttpResponse:
        services.revoke_key(self.user, self.key, form.cleaned_data["reason"])
        if services.apply_now(self.key):
            messages.success(self.request, f"{self.key} is revoked, and every gateway replica has confirmed it.")
        else:
            messages.warning(self.request, f"{self.key} is revoked, but the gateway has not confirmed it yet.")
        return redirect(self.url("tenant-keys"))


def curl_example(url: str, key: str, model: str) -> str:
    body = json.dumps({"model": model, "messages": _MESSAGES, "max_tokens": 32, "stream": True})
    return (
        f"curl {shlex.quote(url + '/chat/completions')} \\\n"
        f"  -H 'Authorization: Bearer {key}' \\\n"
        "  -H 'Content-Type: application/json' \\\n"
        f"  -d {shlex.quote(body)}"
    )


def python_example(url: str, key: str, model: str) -> str:
    return f"""\
from openai import OpenAI

client = OpenAI(base_url={json.dumps(url)}, api_key="{key}")
stream = client.chat.completions.create(
    model={json.dumps(model)},
    messages={json.dumps(_MESSAGES)},
    max_tokens=32,
    stream=True,
)
for chunk in stream:
    print(chunk.choices[0].delta.content or "", end="")"""
