from functools import cached_property

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404

from apps.catalog.api import Collection
from apps.catalog.models import Pool
from apps.common.permissions import Permission


class OfPool(Collection):
    read_permission = Permission.VIEW_ISOLATION
    write_permission = Permission.MANAGE_POOLS

    @cached_property
    def pool(self) -> Pool:
        return get_object_or_404(Pool, slug=self.kwargs["slug"])

    def get_queryset(self) -> QuerySet:
        rows = super().get_queryset()
        return rows.none() if self.describing else rows.filter(pool=self.pool)
