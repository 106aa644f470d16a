from typing import Any

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers, status
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.catalog.api import Collection
from apps.common.api import Endpoint
from apps.common.permissions import Permission
from apps.gateways.api import GatewaySerializer
from apps.gateways.selectors import gateway_status
from apps.jobs.api import JobSerializer
from apps.litellm import adoption, services, sync
from apps.litellm.models import LiteLLM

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
        gateway = services.register_gateway(self.user, **self.parse(NewLiteLLMSerializer))
        return Response(self.get_serializer(gateway).data, status.HTTP_201_CREATED)

    @extend_schema(request=LiteLLMChangeSerializer, responses=LiteLLMSerializer)
    def partial_update(self, request: Request, name: str) -> Response:
        values = self.parse(LiteLLMChangeSerializer, partial=True)
        return Response(self.get_serializer(services.change_gateway(self.user, self.get_object(), **values)).data)

    @extend_schema(responses={202: JobSerializer})
    def destroy(self, request: Request, name: str) -> Response:
        """Unregisters one that has no pool. Its keys count as expired here, and nothing in LiteLLM is changed."""
        job = services.unregister_gateway(self.user, self.get_object())
        return Response(JobSerializer(job).data, status.HTTP_202_ACCEPTED)

    @extend_schema(request=ProxiesSerializer, responses=LiteLLMSerializer)
    @action(methods=["put"], detail=True)
    def proxies(self, request: Request, name: str) -> Response:
        """Replaces the proxies and the master key together."""
        gateway = services.set_proxies(self.user, self.get_object(), **self.parse(ProxiesSerializer))
        return Response(self.get_serializer(gateway).data)

    @extend_schema(responses=PushPreviewSerializer)
    @action(detail=True)
    def preview(self, request: Request, name: str) -> Response:
        """What a push would change now, and what it would leave alone."""
        return Response(PushPreviewSerializer(sync.preview(self.get_object())).data)

    @extend_schema(request=None, responses={202: JobSerializer})
    @action(methods=["post"], detail=True)
    def push(self, request: Request, name: str) -> Response:
        job = services.request_comparison(self.user, self.get_object())
        return Response(JobSerializer(job).data, status.HTTP_202_ACCEPTED)


class CandidateSerializer(serializers.Serializer):
    name = serializers.CharField(source="label")
    team_id = serializers.CharField(help_text="Empty for a key that has no team.")
    keys = serializers.IntegerField()
    models = serializers.ListField(child=serializers.CharField())
    owner = serializers.CharField()
    skipped = serializers.CharField(help_text="Why it becomes no request, or empty.")
    request = serializers.IntegerField(allow_null=True)


class ImportTeamsSerializer(serializers.Serializer):
    owner = serializers.EmailField(help_text="Owns the teams for which LiteLLM names no administrator.")


class ImportTeams(Endpoint, APIView):
    permission = Permission.IMPORT_TENANTS

    @extend_schema(responses=CandidateSerializer(many=True))
    def get(self, request: Request, name: str) -> Response:
        """What an import would do."""
        found = adoption.preview(self.user, get_object_or_404(LiteLLM, name=name))
        return Response(CandidateSerializer(found, many=True).data)

    @extend_schema(request=ImportTeamsSerializer, responses=CandidateSerializer(many=True))
    def post(self, request: Request, name: str) -> Response:
        gateway = get_object_or_404(LiteLLM, name=name)
        found = adoption.import_teams(self.user, gateway, **self.parse(ImportTeamsSerializer))
        return Response(CandidateSerializer(found, many=True).data)
