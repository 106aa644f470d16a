"""The frame of every page about one tenant."""

from functools import cached_property
from typing import Any

from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.common.views import Crumb, Titled
from apps.tenants.models import Tenant


class OneTenant(Titled):
    """Someone else's tenant is 404 before any permission is looked at. Templates read `view.tenant`."""

    @cached_property
    def tenant(self) -> Tenant:
        tenants = Tenant.objects.visible_to(self.user).with_shown_state().select_related("data_class")
        return get_object_or_404(tenants, slug=self.kwargs["slug"])

    @cached_property
    def is_owner(self) -> bool:
        return self.tenant.is_owner(self.user)

    def check_access(self) -> None:
        self.check_tenant(self.tenant)
        super().check_access()

    def check_tenant(self, tenant: Tenant) -> None:
        """For a page that needs more than being able to see the tenant."""

    @property
    def title(self) -> str:
        return self.tenant.name

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Tenants", reverse("tenants")), (self.tenant.name, self.tenant.get_absolute_url())]

    def url(self, name: str, *args: Any) -> str:
        return reverse(name, args=[self.tenant.slug, *args])
