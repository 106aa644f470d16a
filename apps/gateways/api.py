from functools import cached_property
from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.common.api import Endpoint
from apps.common.permissions import Permission
from apps.gateways import services
from apps.gateways.models import Key
from apps.gateways.selectors import gateway_status
from apps.tenants.api import TenantEndpoint
from apps.tenants.models import LIMIT_FIELDS
from apps.usage.selectors import last_use_by_key


class KeySerializer(serializers.ModelSerializer):
    created_by = serializers.EmailField(source="created_by.email")
    state = serializers.CharField()
    gateway = serializers.CharField(source="gateway_id", read_only=True)
    endpoint = serializers.CharField(source="gateway.tenants_url", read_only=True)
    last_used_at = serializers.SerializerMethodField()

    class Meta:
        model = Key
        fields = [
            *("id", "name", "last_four", "state", "created_by", "created_at", "expires_at", "revoked_at"),
            *("last_used_at", "replaced_by", "gateway", "endpoint", *LIMIT_FIELDS),
        ]

    @extend_schema_field(serializers.DateTimeField(allow_null=True))
    def get_last_used_at(self, key: Key) -> Any:
        return self.context["view"].last_use.get(key.pk)


class ChangedKeySerializer(KeySerializer):
    applied = serializers.BooleanField(help_text="Whether every gateway replica has confirmed the change.")

    class Meta(KeySerializer.Meta):
        fields = [*KeySerializer.Meta.fields, "applied"]


class NewKeySerializer(ChangedKeySerializer):
    key = serializers.CharField(help_text="Shown only this once.")

    class Meta(KeySerializer.Meta):
        fields = [*ChangedKeySerializer.Meta.fields, "key"]


class CreateKeySerializer(serializers.ModelSerializer):
    days = serializers.IntegerField(required=False, help_text="By default, the most that the data class allows.")
    gateway = serializers.CharField(required=False, help_text="Needed if the tenant has grants behind several.")

    class Meta:
        model = Key
        fields = ["name", "days", "gateway", *LIMIT_FIELDS]


class RotateKeySerializer(serializers.Serializer):
    overlap_hours = serializers.IntegerField(default=24)


class RevokeKeySerializer(serializers.Serializer):
    reason = serializers.CharField(default="", allow_blank=True, max_length=2000)


class Keys(TenantEndpoint, viewsets.ReadOnlyModelViewSet):
    queryset = Key.objects.select_related("created_by", "gateway")
    serializer_class = KeySerializer

    def get_queryset(self) -> QuerySet[Key]:
        return super().get_queryset().filter(tenant__slug=self.kwargs.get("slug"))

    @cached_property
    def last_use(self) -> dict[str, Any]:
        return last_use_by_key(self.tenant.slug)

    @extend_schema(request=CreateKeySerializer, responses={201: NewKeySerializer})
    def create(self, request: Request, slug: str) -> Response:
        self.tenant.require_owner(self.user)
        return self.show_once(services.create_key(self.user, self.tenant, **self.parse(CreateKeySerializer)))

    @extend_schema(request=RotateKeySerializer, responses={201: NewKeySerializer})
    @action(methods=["post"], detail=True)
    def rotate(self, request: Request, slug: str, pk: str) -> Response:
        return self.show_once(services.rotate_key(self.user, self.get_object(), **self.parse(RotateKeySerializer)))

    @extend_schema(request=RevokeKeySerializer, responses=ChangedKeySerializer)
    @action(methods=["post"], detail=True)
    def revoke(self, request: Request, slug: str, pk: str) -> Response:
        key = self.get_object()
        services.revoke_key(self.user, key, **self.parse(RevokeKeySerializer))
        return Response({**self.get_serializer(key).data, "applied": services.apply_now(key)})

    def show_once(self, new: services.NewKey) -> Response:
        body = {**self.get_serializer(new.key).data, "applied": services.apply_now(new.key), "key": new.secret}
        return Response(body, status.HTTP_201_CREATED, headers={"Cache-Control": "no-store"})


class ReplicaSerializer(serializers.Serializer):
    name = serializers.CharField(source="lease.replica")
    version = serializers.IntegerField(source="lease.version")
    salts_held = serializers.IntegerField()
    applied = serializers.BooleanField()
    problem = serializers.CharField(source="lease.problem")
    vault_credential = serializers.CharField(source="lease.vault_role")
    renewed_at = serializers.DateTimeField(source="lease.renewed_at")


class GatewaySerializer(serializers.Serializer):
    wanted_version = serializers.IntegerField(source="gateway.wanted_version")
    salts_wanted = serializers.IntegerField()
    applied = serializers.BooleanField()
    error = serializers.CharField()
    replicas = ReplicaSerializer(many=True)


class GatewayState(Endpoint, APIView):
    permission = Permission.VIEW_INFRASTRUCTURE

    @extend_schema(responses=GatewaySerializer)
    def get(self, request: Request) -> Response:
        return Response(GatewaySerializer(gateway_status()).data)
