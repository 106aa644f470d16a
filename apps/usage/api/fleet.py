from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.common.api import Endpoint
from apps.common.permissions import Permission
from apps.usage.api.base import (
    FiguresSerializer,
    SeriesSerializer,
    WindowSerializer,
    parameters,
    present,
    read_filter,
)
from apps.usage.dashboard import Board
from apps.usage.filters import FleetFilter
from apps.usage.fleet import Fleet


class FleetRowSerializer(serializers.Serializer):
    tenant = serializers.CharField(source="tenant.slug")
    name = serializers.CharField(source="tenant.name")
    ttft_objective_ms = serializers.IntegerField(source="tenant.ttft_objective_ms", allow_null=True)
    meets_objective = serializers.BooleanField(allow_null=True)
    usage = FiguresSerializer()


class UnattributedSerializer(serializers.Serializer):
    no_valid_key = serializers.IntegerField()
    unknown_tenant = serializers.IntegerField(help_text="Under a name that no tenant has.")
    unknown_names = serializers.ListField(child=serializers.CharField(), help_text="Those names, the busiest first.")
    waiting = serializers.IntegerField(help_text="Imported, and waiting to be assigned. Of any model and pool.")


class FleetSerializer(WindowSerializer):
    tenants = FleetRowSerializer(source="rows", many=True)
    unattributed = UnattributedSerializer()
    never_called = serializers.SerializerMethodField(help_text="Approved, but with no call in any period.")

    def get_never_called(self, fleet: Fleet) -> list[str]:
        return [tenant.slug for tenant in fleet.never_called]


class FleetSeries(Endpoint, APIView):
    permission = Permission.VIEW_TENANTS

    @extend_schema(parameters=parameters(FleetFilter), responses=SeriesSerializer)
    def get(self, request: Request) -> Response:
        """All callers together, over time. The last 30 days by default."""
        asked = read_filter(FleetFilter, request)
        return present(SeriesSerializer, Board(asked.selection(), asked.window))


class FleetTenants(Endpoint, APIView):
    permission = Permission.VIEW_TENANTS

    @extend_schema(parameters=parameters(FleetFilter), responses=FleetSerializer)
    def get(self, request: Request) -> Response:
        """Each tenant's usage, the busiest first. The last 30 days by default."""
        asked = read_filter(FleetFilter, request)
        return present(FleetSerializer, Fleet(asked.selection(), asked.window))
