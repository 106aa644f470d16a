from typing import Any

import django_tables2 as tables
from django.urls import reverse

from apps.catalog.views import OnePool
from apps.common.lists import BadgeColumn
from apps.common.permissions import Permission
from apps.common.views import Crumb
from apps.isolation.templatetags.surroundings import evidence_badge


class StateColumn(BadgeColumn):
    def render(self, value: Any) -> str:
        return evidence_badge(value)


def time_column(label: str, **options: Any) -> tables.DateTimeColumn:
    return tables.DateTimeColumn(verbose_name=label, short=False, attrs={"td": {"class": "nowrap"}}, **options)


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
