from django.urls import reverse

from apps.catalog.views.pools import OnePool
from apps.common.permissions import Permission
from apps.common.views import Crumb


class AroundPool(OnePool):
    permission: Permission | None = Permission.VIEW_ISOLATION
    # The label and URL name of the tab that this page is under, if it is not a tab itself.
    tab: tuple[str, str] | None = None

    @property
    def crumbs(self) -> list[Crumb]:
        if self.tab is None:
            return super().crumbs
        label, name = self.tab
        return [*super().crumbs, (label, reverse(name, args=[self.pool.slug]))]

    @property
    def back(self) -> str:
        return self.crumbs[-1][1]
