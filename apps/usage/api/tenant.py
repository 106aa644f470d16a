from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.tenants.api import TenantEndpoint
from apps.usage import clock, parsing, selectors
from apps.usage.api.base import (
    FiguresSerializer,
    SeriesSerializer,
    TtftSerializer,
    amount,
    currency,
    parameters,
    present,
    read_filter,
)
from apps.usage.dashboard import Dashboard
from apps.usage.filters import TenantFilter
from apps.usage.problems import Problem


class SpanQuery(serializers.Serializer):
    def get_fields(self) -> dict[str, serializers.Field]:
        # `from` cannot be an attribute's name.
        return {
            "from": serializers.CharField(
                required=False,
                help_text="A date or an ISO 8601 time, included. By default the month's start.",
            ),
            "to": serializers.CharField(
                required=False,
                help_text="A date, included, or an ISO 8601 time, not included. By default this month's end.",
            ),
            "model": serializers.CharField(default="", allow_blank=True, help_text="A model's name."),
            "key": serializers.CharField(default="", allow_blank=True, help_text="A key's id."),
        }

    def validate_from(self, text: str) -> datetime:
        return parsing.moment(text)

    def validate_to(self, text: str) -> datetime:
        return parsing.moment(text, end_of_day=True)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        end = attrs.get("to") or selectors.this_month()[1]
        start = attrs.get("from") or clock.month_span(clock.day_of(end - timedelta.resolution))[0]
        if start >= end:
            raise serializers.ValidationError({"from": "It must be before `to`, by default this month's end."})
        return {"start": start, "end": end, "model": attrs["model"], "key": attrs["key"]}


class UsageSerializer(FiguresSerializer):
    currency = currency()


class UsageEventSerializer(serializers.Serializer):
    time = serializers.DateTimeField()
    kind = serializers.CharField(help_text="`rotation` or `upgrade`.")
    text = serializers.CharField()


class SlowStretchSerializer(serializers.Serializer):
    start = serializers.DateTimeField(source="stretch.window.start")
    end = serializers.DateTimeField(source="stretch.window.end")
    text = serializers.CharField(source="stretch.headline")
    reasons = serializers.ListField(child=serializers.CharField())


class UsageProblemSerializer(serializers.Serializer):
    outcome = serializers.CharField()
    code = serializers.CharField()
    meaning = serializers.CharField()
    advice = serializers.CharField()
    calls = serializers.IntegerField()
    last_at = serializers.DateTimeField()
    by_hour = serializers.SerializerMethodField()

    def get_by_hour(self, problem: Problem) -> dict[str, int]:
        return {timezone.localtime(hour).isoformat(): calls for hour, calls in sorted(problem.by_hour.items())}


class SpendSerializer(serializers.Serializer):
    month = serializers.DateField(help_text="Its first day. No filter applies to spend.")
    spent = amount(allow_null=True)
    budget = serializers.DecimalField(None, 2, allow_null=True, help_text="With top-ups.")
    forecast = serializers.DecimalField(None, 2, source="forecast.month_end", allow_null=True)
    runs_out_on = serializers.DateField(allow_null=True)
    so_far = serializers.ListField(child=amount(allow_null=True), help_text="By the end of each day.")


class DashboardSerializer(SeriesSerializer):
    ttft_objective_ms = serializers.IntegerField(source="tenant.ttft_objective_ms", allow_null=True)
    events = UsageEventSerializer(many=True)
    slow = SlowStretchSerializer(source="findings", many=True, help_text="The latest stretch, and the worst.")
    problems = UsageProblemSerializer(many=True)
    ttft_by_prompt_size = serializers.DictField(
        source="by_size", child=TtftSerializer(), help_text="By the fewest input tokens of each band. -1 is unknown."
    )
    ttft_by_cache = serializers.DictField(source="by_cache", child=TtftSerializer())
    spend = SpendSerializer()


class TenantUsage(TenantEndpoint, APIView):
    @extend_schema(parameters=[SpanQuery], responses=UsageSerializer)
    def get(self, request: Request, slug: str) -> Response:
        """Exact for any span. Dates, and times with no offset, are in the billing time zone."""
        query = SpanQuery(data=request.query_params)
        query.is_valid(raise_exception=True)
        return Response(UsageSerializer(selectors.summary(self.tenant.slug, **query.validated_data)).data)


class TenantDashboard(TenantEndpoint, APIView):
    @extend_schema(parameters=parameters(TenantFilter), responses=DashboardSerializer)
    def get(self, request: Request, slug: str) -> Response:
        """What the Usage tab shows. This month by default."""
        asked = read_filter(TenantFilter, request)
        return present(DashboardSerializer, Dashboard(self.tenant, asked.selection(self.tenant.slug), asked.window))
