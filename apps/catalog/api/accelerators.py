from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.request import Request
from rest_framework.response import Response

from apps.catalog.api.base import Collection
from apps.catalog.models import Accelerator
from apps.catalog.services.pools import save_accelerator
from apps.common.permissions import Permission


class AcceleratorSerializer(serializers.ModelSerializer):
    slices_per_gpu = serializers.IntegerField(read_only=True, allow_null=True)
    pools: Any = serializers.SlugRelatedField(slug_field="slug", many=True, read_only=True)

    class Meta:
        model = Accelerator
        fields = ["id", *Accelerator.EDITABLE, "slices_per_gpu", "pools"]


class Accelerators(Collection):
    read_permission = Permission.VIEW_INFRASTRUCTURE
    write_permission = Permission.MANAGE_POOLS
    queryset = Accelerator.objects.prefetch_related("pools")
    serializer_class = AcceleratorSerializer
    filterset_fields = ["node"]
    lookup_value_converter = "int"

    @extend_schema(responses={201: AcceleratorSerializer})
    def create(self, request: Request) -> Response:
        accelerator = save_accelerator(self.user, Accelerator(), **self.parse(AcceleratorSerializer))
        return Response(self.get_serializer(accelerator).data, status.HTTP_201_CREATED)

    def partial_update(self, request: Request, pk: int) -> Response:
        accelerator = self.get_object()
        values = self.parse(AcceleratorSerializer, instance=accelerator, partial=True)
        return Response(self.get_serializer(save_accelerator(self.user, accelerator, **values)).data)
