from datetime import date

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.common.api import Endpoint
from apps.common.permissions import Permission
from apps.tenants.models import Tenant
from apps.usage import clock, parsing
from apps.usage.api.base import UsageCountsSerializer, currency
from apps.usage.costs import month_costs


class MonthQuery(serializers.Serializer):
    month = serializers.CharField(required=False, help_text="YYYY-MM. By default this month.")

    def validate_month(self, text: str) -> date:
        return parsing.month(text)


class TenantCostSerializer(serializers.Serializer):
    tenant = serializers.CharField(source="tenant.slug")
    name = serializers.CharField(source="tenant.name")
    cost_centre = serializers.CharField(help_text="That of the month's last day.")
    cost_centres = serializers.ListField(child=serializers.CharField(), help_text="All that held in the month.")
    monthly_budget = serializers.DecimalField(None, 2, source="budget", allow_null=True, help_text="With top-ups.")
    budget_used_percent = serializers.DecimalField(None, 2, source="budget_used", allow_null=True)
    usage = UsageCountsSerializer()


class MonthCostsSerializer(serializers.Serializer):
    month = serializers.CharField(source="name")
    currency = currency()
    total = UsageCountsSerializer()
    unattributed = UsageCountsSerializer(help_text="Under names that no tenant has. Not in `total`.")
    tenants = TenantCostSerializer(source="rows", many=True)


class Costs(Endpoint, APIView):
    permission = Permission.VIEW_COSTS

    @extend_schema(parameters=[MonthQuery], responses=MonthCostsSerializer)
    def get(self, request: Request) -> Response:
        """Each tenant's cost in a month, the dearest first."""
        query = MonthQuery(data=request.query_params)
        query.is_valid(raise_exception=True)
        month = query.validated_data.get("month") or clock.today()
        return Response(MonthCostsSerializer(month_costs(month, Tenant.objects.visible_to(self.user))).data)
