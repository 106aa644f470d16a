from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from apps.catalog.api import Collection
from apps.common.api import Endpoint, ReasonSerializer
from apps.common.permissions import Permission
from apps.tenants.breaches import BreachState, find_breach, find_breaches, search
from apps.tenants.models import PolicyException
from apps.tenants.placement import Rule
from apps.tenants.services import exceptions


class PolicyExceptionSerializer(serializers.ModelSerializer):
    tenant = serializers.CharField(source="tenant.slug")
    granted_by = serializers.EmailField(source="granted_by.email")

    class Meta:
        model = PolicyException
        fields = ["id", "tenant", "description", "until", "reason", "granted_by", "created_at", "withdrawn_at"]


class BreachSerializer(serializers.Serializer):
    key = serializers.CharField(help_text="It changes when the breach grows or shrinks.")
    tenant = serializers.CharField(source="tenant.slug")
    state = serializers.ChoiceField(BreachState.choices)
    where = serializers.CharField()
    rule = serializers.ChoiceField([rule.value for rule in Rule], source="reason.rule")
    reason = serializers.CharField(source="reason.text")
    stops_calls = serializers.BooleanField(source="reason.stops_calls", help_text="Unless it has an exception.")
    neighbours = serializers.ListField(child=serializers.CharField(), source="reason.neighbours")
    starts_on = serializers.DateField(allow_null=True, help_text="For a retirement that is still to come.")
    exception = PolicyExceptionSerializer(allow_null=True)


class BreachSearchSerializer(serializers.Serializer):
    q = serializers.CharField(required=False, allow_blank=True)
    state = serializers.ChoiceField(BreachState.choices, required=False)


class GrantExceptionSerializer(ReasonSerializer):
    until = serializers.DateField(help_text=f"After today, and at most {exceptions.MAX_DAYS} days ahead.")


class Breaches(Endpoint, viewsets.GenericViewSet):
    permission: Permission | None = Permission.VIEW_ISOLATION
    serializer_class = BreachSerializer
    filter_backends = ()
    lookup_field = "key"
    lookup_value_converter = "slug"

    @extend_schema(parameters=[BreachSearchSerializer])
    def list(self, request: Request) -> Response:
        wanted = BreachSearchSerializer(data=request.query_params)
        wanted.is_valid(raise_exception=True)
        found: Any = search(find_breaches(upcoming=True), **wanted.validated_data)
        return self.get_paginated_response(self.get_serializer(self.paginate_queryset(found), many=True).data)

    @extend_schema(
        parameters=[OpenApiParameter("key", str, OpenApiParameter.PATH)],
        request=GrantExceptionSerializer,
        responses={201: PolicyExceptionSerializer},
    )
    @action(methods=["post"], detail=True, url_path="exception", url_name="exception", permission=Permission.SET_POLICY)
    def grant_exception(self, request: Request, key: str) -> Response:
        if not (breach := find_breach(key)):
            raise NotFound("This breach has changed or gone. List the breaches again.")
        exceptions.require_grantor(self.user, breach.tenant)
        exception = exceptions.grant(self.user, breach, **self.parse(GrantExceptionSerializer))
        return Response(PolicyExceptionSerializer(exception).data, status.HTTP_201_CREATED)


class Exceptions(Collection):
    """Lapsed and withdrawn ones too."""

    read_permission = Permission.VIEW_ISOLATION
    write_permission = Permission.SET_POLICY
    queryset = PolicyException.objects.select_related("tenant", "granted_by")
    serializer_class = PolicyExceptionSerializer
    lookup_value_converter = "int"

    @extend_schema(request=ReasonSerializer, responses=PolicyExceptionSerializer)
    @action(methods=["post"], detail=True)
    def withdraw(self, request: Request, pk: int) -> Response:
        exception = self.get_object()
        exceptions.withdraw(self.user, exception, **self.parse(ReasonSerializer))
        return Response(self.get_serializer(exception).data)
