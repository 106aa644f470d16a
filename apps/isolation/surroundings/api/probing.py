"""The one route that a probe token opens, and that nothing else does."""

from typing import Any

import msgspec
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.utils import extend_schema
from rest_framework import exceptions, serializers, status
from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.models import User
from apps.accounts.secrets import digest
from apps.common.api import Endpoint
from apps.isolation.surroundings.api.serializers import NetworkProbeSerializer
from apps.isolation.surroundings.models.network import ProbeToken, addresses_to_try
from apps.isolation.surroundings.services import probes
from tenancy_probe.network import MAX_IPS, Observation, Seen


class ProbeTokenAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, ProbeToken]:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        token = ProbeToken.objects.select_related("pool", "issued_by").filter(digest=digest(secret.strip())).first()
        if scheme.lower() != "bearer" or token is None or not token.works:
            raise exceptions.AuthenticationFailed(probes.SPENT)
        return token.issued_by, token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class ProbeTokenScheme(OpenApiAuthenticationExtension):
    target_class = ProbeTokenAuthentication
    name = "probeToken"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class AssignmentSerializer(serializers.Serializer):
    pool = serializers.CharField()
    vantage = serializers.CharField()
    addresses = serializers.ListField(child=serializers.CharField())


class ObservationSerializer(serializers.Serializer):
    address = serializers.CharField(max_length=300)
    seen = serializers.ChoiceField([seen.value for seen in Seen])
    ips = serializers.ListField(child=serializers.IPAddressField(), max_length=MAX_IPS)
    detail = serializers.CharField(max_length=500, allow_blank=True, default="")


class ObservationsSerializer(serializers.Serializer):
    host = serializers.RegexField(r"^[\w.:-]+\Z", max_length=255)
    observations = ObservationSerializer(many=True, allow_empty=False)


class Probing(Endpoint, APIView):
    """For `tenancy-admin probe`, with a probe token: what to try, and what was seen."""

    authentication_classes = [ProbeTokenAuthentication]

    @property
    def token(self) -> ProbeToken:
        return self.request.auth

    @extend_schema(responses=AssignmentSerializer)
    def get(self, request: Request) -> Response:
        pool, vantage = self.token.pool, self.token.vantage
        return Response({"pool": pool.slug, "vantage": vantage, "addresses": addresses_to_try(pool, vantage)})

    @extend_schema(request=ObservationsSerializer, responses={201: NetworkProbeSerializer})
    def post(self, request: Request) -> Response:
        sent = self.parse(ObservationsSerializer)
        observations = msgspec.convert(sent["observations"], list[Observation])
        probe = probes.upload(self.token, host=sent["host"], observations=observations)
        return Response(NetworkProbeSerializer(probe).data, status.HTTP_201_CREATED)
