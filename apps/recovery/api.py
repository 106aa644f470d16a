from typing import Any

from django.contrib.auth.models import AnonymousUser
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.utils import extend_schema
from rest_framework import exceptions, serializers
from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.models import User
from apps.common.api import Endpoint
from apps.gateways.models import Key, KeyHold
from apps.recovery import services
from apps.recovery.models import ReleaseLink
from apps.tenants.models import Tenant


class ReleaseLinkAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[AnonymousUser, ReleaseLink]:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (link := services.link_for(secret.strip())):
            raise exceptions.AuthenticationFailed(services.DEAD_LINK)
        return AnonymousUser(), link

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class ReleaseLinkScheme(OpenApiAuthenticationExtension):
    target_class = ReleaseLinkAuthentication
    name = "releaseLink"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class HeldKeySerializer(serializers.ModelSerializer):
    tenant = serializers.CharField(source="tenant.slug")

    class Meta:
        model = Key
        fields = ["id", "tenant", "name", "last_four", "created_at", "expires_at"]


class HeldPersonSerializer(serializers.ModelSerializer):
    class Meta:
        model = User
        fields = ["email", "name", "roles"]


class HeldTenantSerializer(serializers.ModelSerializer):
    class Meta:
        model = Tenant
        fields = ["slug", "name"]


def _texts(help_text: str, *, required: bool = True) -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(), help_text=help_text, required=required)


class HoldSerializer(serializers.Serializer):
    waiting = serializers.BooleanField()
    backup_made_at = serializers.DateTimeField(allow_null=True)
    keys = HeldKeySerializer(many=True)
    people = HeldPersonSerializer(many=True)
    tenants = HeldTenantSerializer(many=True)
    enter_again = _texts("The credentials that the backup did not bring.")


class ConfirmationSerializer(serializers.Serializer):
    revoke = _texts("Ids of the keys that must not be served.")
    deactivate = _texts("Addresses of the people who must not sign in.", required=False)
    suspend = _texts("Short names of the tenants that must not be served.", required=False)


class Restore(Endpoint, APIView):
    authentication_classes = [ReleaseLinkAuthentication]
    permission_classes = []

    @extend_schema(responses=HoldSerializer)
    def get(self, request: Request) -> Response:
        """What a release would let back in. The token is the last part of the link that `restore` printed."""
        hold = KeyHold.in_force()
        state = {
            "waiting": bool(hold),
            "backup_made_at": hold and hold.backup_made_at,
            "keys": services.held_keys(),
            "people": services.held_people(),
            "tenants": services.held_tenants(),
            "enter_again": services.to_enter_again(),
        }
        return Response(HoldSerializer(state).data)

    @extend_schema(request=ConfirmationSerializer, responses={204: None})
    def post(self, request: Request) -> Response:
        """Shuts some of them out, and releases the installation."""
        services.release(self.request.auth, **self.parse(ConfirmationSerializer))
        return Response(status=204)
