from typing import Any

from django.db.models import QuerySet
from rest_framework import permissions, serializers, viewsets
from rest_framework.request import Request

from apps.common.api import Endpoint
from apps.common.permissions import Permission


class Collection(Endpoint, viewsets.ReadOnlyModelViewSet):
    """Read with one permission and written with another. Subclasses add the writes, which call services."""

    read_permission: Permission
    write_permission: Permission

    def check_permissions(self, request: Request) -> None:
        reading = request.method in permissions.SAFE_METHODS
        self.permission = self.read_permission if reading else self.write_permission
        super().check_permissions(request)


def named(queryset: QuerySet, field: str = "name", **options: Any) -> serializers.SlugRelatedField:
    return serializers.SlugRelatedField(slug_field=field, queryset=queryset, **options)
