from datetime import date

from django.core.exceptions import ValidationError
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.common.api import Endpoint
from apps.common.permissions import Permission
from apps.operations.reach.answer import Access, who_could_reach
from apps.operations.reach.forms import Question


class ReachPeriodSerializer(serializers.Serializer):
    start = serializers.DateTimeField()
    end = serializers.DateTimeField()


class ReachKeySerializer(serializers.Serializer):
    id = serializers.CharField()
    name = serializers.CharField()
    created_by = serializers.CharField(source="created_by.email")


class ReachSerializer(serializers.Serializer):
    tenant = serializers.CharField(source="grant.tenant.slug")
    name = serializers.CharField(source="grant.tenant.name")
    pool = serializers.CharField(source="grant.pool.slug")
    access = serializers.ChoiceField(Access.choices)
    periods = ReachPeriodSerializer(many=True)
    approvers = serializers.ListField(child=serializers.CharField())
    approved_at = serializers.DateTimeField(source="grant.created_at")
    request = serializers.IntegerField(source="grant.request_number")
    data_classes = serializers.ListField(child=serializers.CharField())
    owners = serializers.ListField(child=serializers.CharField())
    members = serializers.ListField(child=serializers.CharField())
    keys = ReachKeySerializer(many=True)


class ReachAnswerSerializer(serializers.Serializer):
    model = serializers.CharField()
    date = serializers.DateField()
    grants = ReachSerializer(many=True)


class WhoCouldReach(Endpoint, APIView):
    permission = Permission.VIEW_AUDIT

    @extend_schema(
        parameters=[OpenApiParameter("model", required=True), OpenApiParameter("date", date)],
        responses=ReachAnswerSerializer,
    )
    def get(self, request: Request) -> Response:
        """Each grant of the model that was live on the date, which is today unless given."""
        form = Question(request.query_params)
        if not form.is_valid():
            raise ValidationError(form.errors.as_data())
        grants = who_could_reach(form.cleaned_data["model"], form.cleaned_data["date"])
        return Response(ReachAnswerSerializer(form.cleaned_data | {"grants": grants}).data)
