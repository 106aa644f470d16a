from datetime import date, datetime, timedelta
from typing import Any

from django.conf import settings
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.common.api import Endpoint
from apps.common.permissions import Permission
from apps.tenants.api.base import TenantEndpoint
from apps.tenants.models import Tenant
from apps.usage import clock, parsing, queries
from apps.usage.costs import month_costs


def _amount(**options: Any) -> serializers.DecimalField:
    # A rate has six decimal places and is per million tokens, so twelve lose nothing.
    return serializers.DecimalField(max_digits=None, decimal_places=12, normalize_output=True, **options)


def _currency() -> serializers.CharField:
    return serializers.CharField(default=lambda: settings.CURRENCY)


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
        }

    def validate_from(self, text: str) -> datetime:
        return parsing.moment(text)

    def validate_to(self, text: str) -> datetime:
        return parsing.moment(text, end_of_day=True)

    def validate(self, attrs: dict[str, datetime]) -> dict[str, datetime]:
        end = attrs.get("to") or queries.this_month()[1]
        start = attrs.get("from") or clock.month_span(clock.day_of(end - timedelta.resolution))[0]
        if start >= end:
            raise serializers.ValidationError({"from": "It must be before `to`, by default this month's end."})
        return {"start": start, "end": end}


class MonthQuery(serializers.Serializer):
    month = serializers.CharField(required=False, help_text="YYYY-MM. By default this month.")

    def validate_month(self, text: str) -> date:
        return parsing.month(text)


class TtftSerializer(serializers.Serializer):
    p50 = serializers.FloatField(allow_null=True)
    p95 = serializers.FloatField(allow_null=True)
    p99 = serializers.FloatField(allow_null=True)
    samples = serializers.IntegerField(help_text="Only streamed calls have a TTFT.")


class UsageCountsSerializer(serializers.Serializer):
    requests = serializers.IntegerField(help_text="Calls that a model answered, in whole or in part.")
    input_tokens = serializers.IntegerField(help_text="Includes the cached ones.")
    cached_tokens = serializers.IntegerField()
    output_tokens = serializers.IntegerField()
    cost = _amount(help_text="Not rounded.")
    refused = serializers.IntegerField(help_text="Calls that were turned away. Not in `requests`.")
    failed = serializers.IntegerField(help_text="Calls that the engine failed. Not in `requests`.")
    unknown = serializers.IntegerField(help_text="Calls with no input or no output count. The sums lack it.")
    cached_unknown = serializers.IntegerField(help_text="Calls with no cached count, priced as uncached.")
    estimated = serializers.IntegerField(help_text="Calls whose tokens the gateway had to estimate.")
    unpriced = serializers.IntegerField(help_text="Calls that no rate covers. `cost` lacks them.")


class UsageSerializer(UsageCountsSerializer):
    ttft_ms = TtftSerializer(source="ttft")
    currency = _currency()


class TenantCostSerializer(serializers.Serializer):
    tenant = serializers.CharField(source="tenant.slug")
    name = serializers.CharField(source="tenant.name")
    cost_centre = serializers.CharField(source="tenant.cost_centre")
    monthly_budget = serializers.DecimalField(None, 2, source="budget", allow_null=True, help_text="With top-ups.")
    budget_used_percent = serializers.DecimalField(None, 2, source="budget_used", allow_null=True)
    usage = UsageCountsSerializer()


class MonthCostsSerializer(serializers.Serializer):
    month = serializers.CharField(source="name")
    currency = _currency()
    total = UsageCountsSerializer()
    unattributed = UsageCountsSerializer(help_text="Under names that no tenant has. Not in `total`.")
    tenants = TenantCostSerializer(source="rows", many=True)


class TenantUsage(TenantEndpoint, APIView):
    @extend_schema(parameters=[SpanQuery], responses=UsageSerializer)
    def get(self, request: Request, slug: str) -> Response:
        """Exact for any span. Dates, and times with no offset, are in the billing time zone."""
        query = SpanQuery(data=request.query_params)
        query.is_valid(raise_exception=True)
        return Response(UsageSerializer(queries.summary(self.tenant.slug, **query.validated_data)).data)


class Costs(Endpoint, APIView):
    permission = Permission.VIEW_COSTS

    @extend_schema(parameters=[MonthQuery], responses=MonthCostsSerializer)
    def get(self, request: Request) -> Response:
        """Each tenant's cost in a month, the dearest first."""
        query = MonthQuery(data=request.query_params)
        query.is_valid(raise_exception=True)
        month = query.validated_data.get("month") or clock.today()
        return Response(MonthCostsSerializer(month_costs(month, Tenant.objects.visible_to(self.user))).data)
