from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.approvals.adoption import services
from apps.common.api import Endpoint
from apps.common.permissions import Permission
from apps.gateways.models import LiteLLM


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
        found = services.preview(self.user, get_object_or_404(LiteLLM, name=name))
        return Response(CandidateSerializer(found, many=True).data)

    @extend_schema(request=ImportTeamsSerializer, responses=CandidateSerializer(many=True))
    def post(self, request: Request, name: str) -> Response:
        gateway = get_object_or_404(LiteLLM, name=name)
        found = services.import_teams(self.user, gateway, **self.parse(ImportTeamsSerializer))
        return Response(CandidateSerializer(found, many=True).data)
