from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.catalog.api import named
from apps.common.api import ReasonSerializer
from apps.common.permissions import Permission
from apps.tenants.api.guard import Acknowledging, GuardedCollection, WouldBreachSerializer
from apps.tenants.models import Separation, SeparationKind, Tenant
from apps.tenants.services import separations


class SeparationSerializer(ReasonSerializer):
    id = serializers.IntegerField(read_only=True)
    first = named(Tenant.objects.current(), "slug")
    second = named(Tenant.objects.current(), "slug")
    kind = serializers.ChoiceField(SeparationKind.choices)


class NewSeparationSerializer(Acknowledging, SeparationSerializer):
    pass


class Separations(GuardedCollection):
    """Never-share pairs."""

    read_permission = Permission.VIEW_ISOLATION
    write_permission = Permission.SET_POLICY
    queryset = Separation.objects.select_related("first", "second").order_by("pk")
    serializer_class = SeparationSerializer
    filterset_fields = ["kind"]
    lookup_value_converter = "int"

    @extend_schema(request=NewSeparationSerializer, responses={201: SeparationSerializer, 409: WouldBreachSerializer})
    def create(self, request: Request) -> Response:
        separation = separations.separate(self.user, **self.parse(NewSeparationSerializer))
        return Response(self.get_serializer(separation).data, status.HTTP_201_CREATED)

    @extend_schema(request=ReasonSerializer, responses={204: None})
    @action(methods=["post"], detail=True)
    def lift(self, request: Request, pk: int) -> Response:
        separation = self.get_object()
        separations.require_lifter(self.user, separation)
        separations.lift(self.user, separation, **self.parse(ReasonSerializer))
        return Response(status=status.HTTP_204_NO_CONTENT)
