"""The catalogue's edit pages. They are here because they show which tenants an edit would put in breach."""

from functools import cached_property
from typing import Any

from django.forms import model_to_dict
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from apps.catalog.forms import DataClassForm, EditPoolForm, ReplaceEndpointsForm, ServedModelForm
from apps.catalog.models import DataClass, ServedModel
from apps.catalog.views import OnePool
from apps.common.permissions import Permission
from apps.common.views import Crumb
from apps.tenants.services import catalog
from apps.tenants.views.guard import GuardedFormPage


class EditDataClass(GuardedFormPage):
    intro = "If the change would put tenants in breach, you see who before anything is saved."
    permission = Permission.SET_POLICY
    form_class = DataClassForm

    @cached_property
    def data_class(self) -> DataClass:
        return get_object_or_404(DataClass, slug=self.kwargs["slug"])

    @property
    def title(self) -> str:
        return f"Edit {self.data_class}"

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Data classes", reverse("data-classes"))]

    def get_initial(self) -> dict[str, Any]:
        return model_to_dict(self.data_class)

    def perform(self, form: DataClassForm) -> HttpResponse:
        saved = catalog.change_data_class(self.user, self.data_class, **self.values(form))
        return self.done(f"{saved} is saved.", "data-classes")


class EditModel(GuardedFormPage):
    intro = "If the change would put tenants in breach, now or later, you see who before anything is saved."
    permission = Permission.SET_POLICY
    form_class = ServedModelForm

    @cached_property
    def model(self) -> ServedModel:
        return get_object_or_404(ServedModel, pk=self.kwargs["pk"])

    @property
    def title(self) -> str:
        return f"Edit {self.model}"

    @property
    def next_page(self) -> str | None:
        url = self.request.GET.get("next", "")
        return url if url.startswith("/") and url_has_allowed_host_and_scheme(url, allowed_hosts=None) else None

    @property
    def crumbs(self) -> list[Crumb]:
        # Cancel leads to the last of these.
        return [("Models", reverse("models")), *([("Where you were", self.next_page)] if self.next_page else [])]

    def get_initial(self) -> dict[str, Any]:
        return model_to_dict(self.model)

    def perform(self, form: ServedModelForm) -> HttpResponse:
        catalog.change_model(self.user, self.model, **self.values(form))
        return self.done(f"{self.model} is saved.", self.next_page or "models")


class EditPool(OnePool, GuardedFormPage):
    intro = "If the change would put tenants in breach, you see who before anything is saved."
    permission = Permission.MANAGE_POOLS
    form_class = EditPoolForm

    @property
    def title(self) -> str:
        return f"Edit {self.pool}"

    def get_initial(self) -> dict[str, Any]:
        return model_to_dict(self.pool) | {"extra_fields": "\n".join(self.pool.extra_fields)}

    def perform(self, form: EditPoolForm) -> HttpResponse:
        saved = catalog.change_pool(self.user, self.pool, **self.values(form))
        return self.done(f"{saved} is saved.", saved)


class EditEndpoints(OnePool, GuardedFormPage):
    title = "Endpoints and key"
    intro = (
        "Every endpoint is read with the key that you give. If one does not answer, nothing changes. "
        "A new endpoint takes no call until it has passed its check, so add it before you remove the last old one."
    )
    template_name = "tenants/endpoints.html"
    permission = Permission.MANAGE_POOLS
    form_class = ReplaceEndpointsForm

    def get_initial(self) -> dict[str, Any]:
        return {"urls": "\n".join(endpoint.url for endpoint in self.pool.endpoints.all())}

    def perform(self, form: ReplaceEndpointsForm) -> HttpResponse:
        saved = catalog.set_endpoints(self.user, self.pool, **self.values(form))
        key = "the key is in Vault" if saved.engine_key_version else "the pool has no API key"
        return self.done(f"The endpoints are saved, and {key}.", saved)
