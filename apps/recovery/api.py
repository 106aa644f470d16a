from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.common.api import Endpoint
from apps.common.permissions import Permission
from apps.gateways.models import Key, KeyHold
from apps.recovery import services


class HeldKeySerializer(serializers.ModelSerializer):
    tenant = serializers.CharField(source="tenant.slug")

    class Meta:
        model = Key
        fields = ["id", "tenant", "name", "last_four", "created_at", "expires_at"]


class HoldSerializer(serializers.Serializer):
    waiting = serializers.BooleanField()
    backup_made_at = serializers.DateTimeField(allow_null=True)
    keys = HeldKeySerializer(many=True)


class ConfirmationSerializer(serializers.Serializer):
    revoke = serializers.ListField(child=serializers.CharField(), help_text="Ids of the keys that must not be served.")


class Restore(Endpoint, APIView):
    permission = Permission.CONFIRM_RESTORE

    @extend_schema(responses=HoldSerializer)
    def get(self, request: Request) -> Response:
        """The keys that wait to be confirmed after a restore."""
        hold = KeyHold.in_force()
        keys = Key.objects.active().select_related("tenant") if hold else []
        state = {"waiting": bool(hold), "backup_made_at": hold and hold.backup_made_at, "keys": keys}
        return Response(HoldSerializer(state).data)

    @extend_schema(request=ConfirmationSerializer, responses={204: None})
    def post(self, request: Request) -> Response:
        """Revokes some of them, and serves the rest."""
        services.confirm_keys(self.user, **self.parse(ConfirmationSerializer))
        return Response(status=204)
