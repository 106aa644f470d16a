from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers, status
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.catalog.api.base import Collection
from apps.common.permissions import Permission
from apps.gateways.api import GatewaySerializer
from apps.gateways.drivers.litellm import sync
from apps.gateways.models import LiteLLM
from apps.gateways.services import gateways
from apps.gateways.status import gateway_status
from apps.jobs.api import JobSerializer

SETTINGS = ["url", "internal_url", "unadopted", "observe_only"]


class ProxyReportSerializer(serializers.Serializer):
    url = serializers.CharField()
    litellm_version = serializers.CharField()
    problem = serializers.CharField()


class LeftAloneSerializer(serializers.Serializer):
    topic = serializers.CharField()
    target = serializers.CharField()
    text = serializers.CharField()


class PlannedChangeSerializer(serializers.Serializer):
    operation = serializers.CharField()
    target = serializers.CharField()
    text = serializers.CharField()


class PushPreviewSerializer(serializers.Serializer):
    changes = PlannedChangeSerializer(many=True)
    remarks = LeftAloneSerializer(many=True)


class LiteLLMSerializer(serializers.ModelSerializer):
    proxy_reports = ProxyReportSerializer(many=True)
    remarks = LeftAloneSerializer(many=True)
    status = serializers.SerializerMethodField()

    class Meta:
        model = LiteLLM
        fields = [
            "name",
            "proxies",
            *SETTINGS,
            "master_key_version",
            "compared_at",
            "proxy_reports",
            "remarks",
            "status",
        ]

    @extend_schema_field(GatewaySerializer)
    def get_status(self, gateway: LiteLLM) -> Any:
        return GatewaySerializer(gateway_status(gateway.name)).data


class ProxiesSerializer(serializers.Serializer):
    proxies = serializers.ListField(child=serializers.CharField(max_length=300), help_text="Each one's own URL.")
    master_key = serializers.CharField(max_length=1000, write_only=True, help_text="It goes to Vault.")


class NewLiteLLMSerializer(ProxiesSerializer, serializers.ModelSerializer):
    class Meta:
        model = LiteLLM
        fields = ["name", "proxies", "master_key", *SETTINGS]


class LiteLLMChangeSerializer(serializers.ModelSerializer):
    end_grants = serializers.BooleanField(required=False, help_text="Needed to only observe while grants are live.")

    class Meta:
        model = LiteLLM
        fields = [*SETTINGS, "end_grants"]


class Gateways(Collection):
    """The LiteLLM gateways. The built-in one is at gateway/."""

    read_permission = Permission.VIEW_INFRASTRUCTURE
    queryset = LiteLLM.objects.all()
    serializer_class = LiteLLMSerializer
    lookup_field = "name"
    lookup_value_converter = "slug"

    def check_permissions(self, request: Request) -> None:
        self.write_permission = Permission.RETRY_JOBS if self.action == "push" else Permission.MANAGE_POOLS
        super().check_permissions(request)

    @extend_schema(request=NewLiteLLMSerializer, responses={201: LiteLLMSerializer})
    def create(self, request: Request) -> Response:
        """Tries the master key on each proxy first. If one does not take it, nothing is stored."""
        gateway = gateways.register_gateway(self.user, **self.parse(NewLiteLLMSerializer))
        return Response(self.get_serializer(gateway).data, status.HTTP_201_CREATED)

    @extend_schema(request=LiteLLMChangeSerializer, responses=LiteLLMSerializer)
    def partial_update(self, request: Request, name: str) -> Response:
        values = self.parse(LiteLLMChangeSerializer, partial=True)
        return Response(self.get_serializer(gateways.change_gateway(self.user, self.get_object(), **values)).data)

    @extend_schema(responses={202: JobSerializer})
    def destroy(self, request: Request, name: str) -> Response:
        """Unregisters one that has no pool. Its keys count as expired here, and nothing in LiteLLM is changed."""
        job = gateways.unregister_gateway(self.user, self.get_object())
        return Response(JobSerializer(job).data, status.HTTP_202_ACCEPTED)

    @extend_schema(request=ProxiesSerializer, responses=LiteLLMSerializer)
    @action(methods=["put"], detail=True)
    def proxies(self, request: Request, name: str) -> Response:
        """Replaces the proxies and the master key together."""
        gateway = gateways.set_proxies(self.user, self.get_object(), **self.parse(ProxiesSerializer))
        return Response(self.get_serializer(gateway).data)

    @extend_schema(responses=PushPreviewSerializer)
    @action(detail=True)
    def preview(self, request: Request, name: str) -> Response:
        """What a push would change now, and what it would leave alone."""
        return Response(PushPreviewSerializer(sync.preview(self.get_object())).data)

    @extend_schema(request=None, responses={202: JobSerializer})
    @action(methods=["post"], detail=True)
    def push(self, request: Request, name: str) -> Response:
        job = gateways.request_comparison(self.user, self.get_object())
        return Response(JobSerializer(job).data, status.HTTP_202_ACCEPTED)
