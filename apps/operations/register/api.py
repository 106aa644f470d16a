from typing import Any

from django.http import Http404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.models import User
from apps.catalog.api import named
from apps.common.api import Endpoint
from apps.common.permissions import Permission, require
from apps.operations.register import services
from apps.operations.register.facts import facts_of
from apps.operations.register.models import LONGEST_INTERVAL_DAYS, Completion, Duty, DutyState


class AssignDutySerializer(serializers.Serializer):
    accountable = named(User.objects.all(), "email")
    due_on = serializers.DateField(required=False)
    every_days = serializers.IntegerField(min_value=1, max_value=LONGEST_INTERVAL_DAYS, required=False)


class DutySerializer(AssignDutySerializer):
    kind = serializers.CharField(read_only=True)
    name = serializers.CharField(source="__str__", read_only=True)
    state = serializers.ChoiceField(DutyState.choices, read_only=True)
    accountable = named(User.objects.all(), "email", allow_null=True)
    due_on = serializers.DateField(allow_null=True)
    last_done_at = serializers.DateTimeField(read_only=True, allow_null=True)


class DutyFactSerializer(serializers.Serializer):
    name = serializers.CharField(source="label")
    value = serializers.CharField()
    needs_attention = serializers.BooleanField()


class CompletionSerializer(serializers.Serializer):
    note = serializers.CharField(max_length=2000)
    done_by = serializers.CharField(source="done_by.email", read_only=True)
    done_at = serializers.DateTimeField(read_only=True)
    was_due_on = serializers.DateField(read_only=True)
    left_open = serializers.ListField(child=serializers.CharField(), read_only=True)


class Duties(Endpoint, viewsets.GenericViewSet):
    """The register of recurring tasks."""

    queryset = Duty.objects.none()
    serializer_class = DutySerializer
    filter_backends = ()
    lookup_field = "kind"
    lookup_value_converter = "slug"

    def check_permissions(self, request: Request) -> None:
        super().check_permissions(request)
        services.require_reader(self.user)

    def get_object(self) -> Duty:
        try:
            return Duty.objects.of_kind(self.kwargs["kind"])
        except Duty.DoesNotExist:
            raise Http404 from None

    def page_of(self, rows: Any, serializer: type[serializers.Serializer]) -> Response:
        return self.get_paginated_response(serializer(self.paginate_queryset(rows), many=True).data)

    def list(self, request: Request) -> Response:
        return self.page_of(Duty.objects.register(), DutySerializer)

    def retrieve(self, request: Request, kind: str) -> Response:
        return Response(DutySerializer(self.get_object()).data)

    @extend_schema(request=AssignDutySerializer)
    def update(self, request: Request, kind: str) -> Response:
        """Names the accountable person. A date or an interval that is left out stays as it is."""
        require(self.user, Permission.ASSIGN_DUTIES)
        return Response(
            DutySerializer(services.assign(self.user, self.get_object().kind, **self.parse(AssignDutySerializer))).data
        )

    @extend_schema(responses=DutyFactSerializer(many=True))
    @action(detail=True)
    def facts(self, request: Request, kind: str) -> Response:
        """How things stand now."""
        require(self.user, Permission.VIEW_INFRASTRUCTURE)
        return self.page_of(facts_of(self.get_object().kind), DutyFactSerializer)

    @extend_schema(responses=CompletionSerializer(many=True))
    @action(detail=True)
    def completions(self, request: Request, kind: str) -> Response:
        require(self.user, Permission.VIEW_INFRASTRUCTURE)
        done = Completion.objects.filter(duty=self.get_object().kind).select_related("done_by")
        return self.page_of(done, CompletionSerializer)

    @extend_schema(request=CompletionSerializer, responses={201: CompletionSerializer})
    @completions.mapping.post
    def record_done(self, request: Request, kind: str) -> Response:
        """Records the task as done, which moves its due date."""
        services.require_doer(self.user, self.get_object())
        done = services.record_done(self.user, kind, **self.parse(CompletionSerializer))
        return Response(CompletionSerializer(done).data, status.HTTP_201_CREATED)
