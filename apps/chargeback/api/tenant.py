from datetime import date

from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import exceptions, generics, serializers, status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.chargeback.api.base import MONTH, Download
from apps.chargeback.api.serializers import FullStatementSerializer, StatementSerializer
from apps.chargeback.exports.files import PDF, statement_file
from apps.chargeback.models import BillingDetails, Month, Statement
from apps.chargeback.reading import reconcile, require_reader, statement_for
from apps.chargeback.services.sending import send_again
from apps.chargeback.services.settings import set_details
from apps.common.permissions import Permission
from apps.tenants.api import TenantEndpoint
from apps.tenants.models import Tenant
from apps.tenants.services.tenants import set_cost_centre


class BillingDetailsSerializer(serializers.ModelSerializer):
    cost_centre = serializers.CharField(source="tenant.cost_centre", read_only=True)

    class Meta:
        model = BillingDetails
        fields = ["contact", "reference", "account", "cost_centre"]


class CostCentreSerializer(serializers.Serializer):
    cost_centre = serializers.CharField(max_length=50, allow_blank=True)
    starts_on = serializers.DateField(help_text="Today, or an earlier day.")


class TenantBilling(TenantEndpoint):
    def check_tenant(self, tenant: Tenant) -> None:
        require_reader(self.user, tenant)

    def statement(self, day: date) -> Statement:
        month = Month.objects.of(day)
        if statement := statement_for(self.user, self.tenant, month):
            return statement
        raise exceptions.NotFound(f"{self.tenant} has nothing to pay for {month}.")


class Statements(TenantBilling, generics.ListAPIView):
    """Those that are issued, the latest first."""

    serializer_class = StatementSerializer

    def get_queryset(self) -> QuerySet[Statement]:
        if self.describing:
            return Statement.objects.none()
        return self.tenant.statements.exclude(number="").select_related("month").order_by("-month__first_day")


class OneStatement(TenantBilling, APIView):
    @extend_schema(parameters=[MONTH], responses=FullStatementSerializer)
    def get(self, request: Request, slug: str, month: date) -> Response:
        """Until the month is issued it is an estimate, which for the tenant's own people has no true-up."""
        statement = self.statement(month)
        return Response(FullStatementSerializer(statement, context={"steps": reconcile(statement)}).data)


class StatementPdf(TenantBilling, Download):
    @extend_schema(parameters=[MONTH], responses={(200, PDF): OpenApiTypes.BINARY})
    def get(self, request: Request, slug: str, month: date) -> HttpResponse:
        return statement_file(self.statement(month)).response()


class SendAgain(TenantBilling, APIView):
    permission = Permission.MANAGE_BILLING

    @extend_schema(parameters=[MONTH], request=None, responses={202: None})
    def post(self, request: Request, slug: str, month: date) -> Response:
        send_again(self.user, get_object_or_404(self.tenant.statements, month__first_day=month))
        return Response(status=status.HTTP_202_ACCEPTED)


@extend_schema(responses=BillingDetailsSerializer)
class Details(TenantBilling, APIView):
    def get(self, request: Request, slug: str) -> Response:
        return Response(BillingDetailsSerializer(BillingDetails.of(self.tenant)).data)

    @extend_schema(request=BillingDetailsSerializer)
    def patch(self, request: Request, slug: str) -> Response:
        details = set_details(self.user, self.tenant, **self.parse(BillingDetailsSerializer, partial=True))
        return Response(BillingDetailsSerializer(details).data)


class CostCentre(TenantBilling, APIView):
    permission = Permission.MANAGE_BILLING

    @extend_schema(request=CostCentreSerializer, responses=BillingDetailsSerializer)
    def post(self, request: Request, slug: str) -> Response:
        values = self.parse(CostCentreSerializer)
        set_cost_centre(self.user, self.tenant, values["cost_centre"], starts_on=values["starts_on"])
        return Response(BillingDetailsSerializer(BillingDetails.of(self.tenant)).data)
