from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.request import Request
from rest_framework.response import Response

from apps.isolation.surroundings.api.base import OfPool
from apps.isolation.surroundings.api.serializers import NetworkProbeSerializer
from apps.isolation.surroundings.evidence import standings
from apps.isolation.surroundings.models.network import VANTAGES, NetworkProbe
from apps.isolation.surroundings.services.addresses import set_addresses
from apps.isolation.surroundings.services.probes import issue_token


class AddressesSerializer(serializers.Serializer):
    addresses = serializers.ListField(child=serializers.CharField(), help_text="Inter-node, each as host:port.")


class StandingSerializer(serializers.Serializer):
    vantage = serializers.CharField()
    state = serializers.CharField(help_text="pass, fail, inconclusive, out of date or not checked.")
    reason = serializers.CharField(source="gap")
    probe = serializers.IntegerField(source="probe.pk", allow_null=True)


class NetworkSerializer(AddressesSerializer):
    standings = StandingSerializer(many=True)


class ProbeTokenSerializer(serializers.Serializer):
    vantage = serializers.ChoiceField(list(VANTAGES))
    token = serializers.CharField(read_only=True, help_text="Shown once, and good for one upload.")
    expires_at = serializers.DateTimeField(read_only=True)
    command = serializers.CharField(read_only=True)


class Network(OfPool):
    queryset = NetworkProbe.objects.select_related("pool", "run_by")
    serializer_class = NetworkProbeSerializer
    filterset_fields = ["vantage", "verdict"]

    @extend_schema(responses=NetworkSerializer)
    def outline(self, request: Request, slug: str) -> Response:
        outline = {"addresses": self.pool.inter_node_addresses.all(), "standings": standings(self.pool)}
        return Response(NetworkSerializer(outline).data)

    @extend_schema(request=AddressesSerializer, responses=NetworkSerializer)
    def replace_addresses(self, request: Request, slug: str) -> Response:
        set_addresses(self.user, self.pool, **self.parse(AddressesSerializer))
        return self.outline(request, slug)

    @extend_schema(request=ProbeTokenSerializer, responses={201: ProbeTokenSerializer})
    def issue(self, request: Request, slug: str) -> Response:
        issued = issue_token(self.user, self.pool, **self.parse(ProbeTokenSerializer))
        return Response(
            ProbeTokenSerializer(issued).data, status.HTTP_201_CREATED, headers={"Cache-Control": "no-store"}
        )
