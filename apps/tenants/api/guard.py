from rest_framework import serializers, status
from rest_framework.response import Response

from apps.catalog.api import Collection
from apps.tenants.api.breaches import BreachSerializer
from apps.tenants.services.guard import WouldBreach


class Acknowledging(serializers.Serializer):
    acknowledgement = serializers.CharField(
        required=False, allow_blank=True, max_length=100, help_text="From the 409 reply to the same change."
    )


class WouldBreachSerializer(serializers.Serializer):
    """Nothing was saved. Send the change again with this acknowledgement, which holds for this list alone."""

    detail = serializers.SerializerMethodField()
    breaches = BreachSerializer(many=True)
    acknowledgement = serializers.CharField()

    def get_detail(self, error: WouldBreach) -> str:
        return str(error)


class GuardedCollection(Collection):
    def handle_exception(self, error: Exception) -> Response:
        if isinstance(error, WouldBreach):
            return Response(WouldBreachSerializer(error).data, status.HTTP_409_CONFLICT)
        return super().handle_exception(error)
