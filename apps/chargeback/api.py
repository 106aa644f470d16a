"""The API for months, statements, adjustments and the billing settings."""

from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field
from rest_framework import exceptions, generics, permissions, serializers, status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.catalog.models import Pool
from apps.chargeback import services
from apps.chargeback.analysis import DIMENSIONS, charged_by, outlook, pool_results
from apps.chargeback.books import billing_months, settled_totals
from apps.chargeback.choices import LineKind, PoolLineKind
from apps.chargeback.drafts import Sources, book_of
from apps.chargeback.exports.files import MONTH_FILES, PDF, statement_file
from apps.chargeback.models import (
    Adjustment,
    BillingDetails,
    BillingSettings,
    Month,
    MonthState,
    PoolCost,
    PoolMethod,
    Statement,
)
from apps.chargeback.selectors import reconcile, require_reader, statement_for
from apps.chargeback.services import change_settings, send_again, set_details, warnings_of
from apps.common.api import Endpoint
from apps.common.permissions import Permission
from apps.tenants.api import TenantEndpoint, VisibleTenant
from apps.tenants.models import Tenant
from apps.tenants.services.tenants import set_cost_centre

MONTH = OpenApiParameter("month", str, "path", pattern=r"^20[2-9][0-9]-(0[1-9]|1[0-2])$", description="YYYY-MM")


class Billing(Endpoint):
    """Read by whoever sees costs, and written by finance."""

    def check_permissions(self, request: Request) -> None:
        reading = request.method in permissions.SAFE_METHODS
        self.permission = Permission.VIEW_COSTS if reading else Permission.MANAGE_BILLING
        super().check_permissions(request)  # type: ignore[misc]


class Download(APIView):
    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        """A client may ask for the file's own type. Errors are JSON all the same."""
        return super().perform_content_negotiation(request, force=True)


# What the API and the `statements` command say of months and statements.


class Exact(serializers.DecimalField):
    """A string with the places that it has: those of the currency, for an amount."""

    def __init__(self, **options: Any) -> None:
        super().__init__(None, None, **options)

    def to_representation(self, value: Any) -> Any:
        return f"{Decimal(value):f}"


class LineSerializer(serializers.Serializer):
    """Tenants read this, so it has nothing that tells how busy a pool was."""

    kind = serializers.ChoiceField(LineKind.choices)
    method = serializers.CharField()
    cost_centre = serializers.CharField()
    pool = serializers.CharField()
    model = serializers.CharField()
    first_day = serializers.DateField()
    last_day = serializers.DateField()
    quantity = Exact()
    unit = serializers.CharField()
    price = Exact(allow_null=True, help_text="For a million tokens, or a day. On a true-up, the effective rate.")
    amount = Exact()
    daily = serializers.DictField(child=serializers.CharField(), help_text="The quantity by day.")
    is_adjustment = serializers.BooleanField()
    corrects = serializers.CharField(help_text="The number of the statement that an adjustment corrects.")
    explanation = serializers.CharField()


class StatementSerializer(serializers.Serializer):
    tenant = serializers.CharField(source="tenant.slug")
    name = serializers.CharField(source="tenant_name")
    month = serializers.CharField(source="month.name")
    number = serializers.CharField(help_text="Empty until it is issued.")
    currency = serializers.CharField()
    total = Exact()


class ReconciliationStepSerializer(serializers.Serializer):
    label: Any = serializers.CharField()
    amount = Exact()


class FullStatementSerializer(StatementSerializer):
    issued_at = serializers.DateTimeField(source="month.issued_at", allow_null=True)
    showback = serializers.BooleanField(source="month.showback")
    reference = serializers.CharField()
    budget = Exact(allow_null=True)
    lines = LineSerializer(source="rows", many=True)
    reconciliation = serializers.SerializerMethodField(help_text="From the use at rates to the total.")

    @extend_schema_field(ReconciliationStepSerializer(many=True))
    def get_reconciliation(self, statement: Any) -> Any:
        return ReconciliationStepSerializer(self.context["steps"], many=True).data


class MonthTotalsSerializer(serializers.Serializer):
    month = serializers.CharField(source="month.name")
    state = serializers.ChoiceField(MonthState.choices, source="month.state")
    showback = serializers.BooleanField(source="month.showback")
    currency = serializers.CharField(source="month.currency")
    pool_cost = Exact(allow_null=True)
    charged = Exact(allow_null=True, help_text="The sum of the statements.")
    unallocated = Exact(allow_null=True)


class PoolLineSerializer(serializers.Serializer):
    pool = serializers.CharField()
    kind = serializers.ChoiceField(PoolLineKind.choices)
    name = serializers.CharField()
    category = serializers.CharField()
    for_month = serializers.DateField(help_text="Its first day. An earlier month marks a correction.")
    amount = Exact()


class BookSerializer(MonthTotalsSerializer):
    statements = StatementSerializer(many=True)
    pool_lines = PoolLineSerializer(many=True)


class PoolResultSerializer(serializers.Serializer):
    pool = serializers.CharField(source="slug")
    methods = serializers.ListField(child=serializers.CharField())
    recurring = Exact()
    one_time = Exact()
    charged = Exact()
    unallocated = Exact()
    idle_spread = Exact(help_text="The part of `charged` that is idle capacity.")
    break_even = serializers.ListField(child=Exact(), allow_null=True, help_text="Input, cached input and output.")


class OutlookSerializer(serializers.Serializer):
    pool_cost = Exact()
    charged = Exact()
    unallocated = Exact()
    by_tenant = serializers.DictField(child=Exact())


class MonthAnalysisSerializer(serializers.Serializer):
    warnings = serializers.ListField(child=serializers.CharField())
    pools = PoolResultSerializer(many=True)
    by_cost_centre = serializers.DictField(child=Exact())
    by_model = serializers.DictField(child=Exact())
    by_pool = serializers.DictField(child=Exact())
    forecast = OutlookSerializer(allow_null=True, help_text="For the running month.")


# Months


class MonthModeSerializer(serializers.Serializer):
    showback = serializers.BooleanField()


class CloseMonthSerializer(serializers.Serializer):
    accept_warnings = serializers.BooleanField(default=False)


def _book(month: Month) -> Response:
    return Response(BookSerializer(book_of(month)).data)


class Months(Billing, APIView):
    @extend_schema(operation_id="billing_months_list", responses=MonthTotalsSerializer(many=True))
    def get(self, request: Request) -> Response:
        """From the start of billing. An open month has no totals here: ask for it by name."""
        return Response(MonthTotalsSerializer(settled_totals(billing_months()), many=True).data)


@extend_schema(parameters=[MONTH], responses=BookSerializer)
class OneMonth(Billing, APIView):
    def get(self, request: Request, month: date) -> Response:
        """An open month gives its estimate, which is the preview of closing it."""
        return _book(Month.objects.of(month))

    @extend_schema(request=MonthModeSerializer)
    def patch(self, request: Request, month: date) -> Response:
        return _book(services.set_showback(self.user, month, **self.parse(MonthModeSerializer)))


class Analysis(Billing, APIView):
    @extend_schema(parameters=[MONTH], responses=MonthAnalysisSerializer)
    def get(self, request: Request, month: date) -> Response:
        sources = Sources()
        book = book_of(Month.objects.of(month), sources)
        found = {
            "warnings": warnings_of(book, sources),
            "pools": pool_results(book),
            "forecast": outlook(book, sources),
        }
        found |= {f"by_{dimension}": charged_by(book, dimension) for dimension in DIMENSIONS}
        return Response(MonthAnalysisSerializer(found).data)


class Close(Billing, APIView):
    @extend_schema(parameters=[MONTH], request=CloseMonthSerializer, responses=BookSerializer)
    def post(self, request: Request, month: date) -> Response:
        return _book(services.close(self.user, month, **self.parse(CloseMonthSerializer)))


class Reopen(Billing, APIView):
    @extend_schema(parameters=[MONTH], request=None, responses=BookSerializer)
    def post(self, request: Request, month: date) -> Response:
        return _book(services.reopen(self.user, month))


class Issue(Billing, APIView):
    @extend_schema(parameters=[MONTH], request=None, responses=BookSerializer)
    def post(self, request: Request, month: date) -> Response:
        return _book(services.issue(self.user, month))


class Export(Billing, Download):
    @extend_schema(
        parameters=[MONTH, OpenApiParameter("kind", str, "path", enum=list(MONTH_FILES))],
        responses={(200, "*/*"): OpenApiTypes.BINARY},
    )
    def get(self, request: Request, month: date, kind: str) -> HttpResponse:
        """The workbook, the journal as CSV, or FOCUS 1.2 as CSV."""
        if kind not in MONTH_FILES:
            raise Http404
        return MONTH_FILES[kind](book_of(Month.objects.of(month))).response()


# Adjustments


_GREATEST = Decimal(10**12)


class AdjustmentSerializer(serializers.Serializer):
    id = serializers.IntegerField(read_only=True)
    tenant = VisibleTenant()
    amount = Exact(min_value=-_GREATEST, max_value=_GREATEST, help_text="Negative for a credit.")
    reason = serializers.CharField(max_length=500, help_text="The tenant reads it.")
    corrects: Any = serializers.SlugRelatedField(
        slug_field="number", queryset=Statement.objects.exclude(number=""), allow_null=True, required=False
    )
    made_by = serializers.CharField(read_only=True)
    made_at = serializers.DateTimeField(read_only=True)
    landed_in = serializers.CharField(
        source="landed_on.month.name", read_only=True, allow_null=True, help_text="The month. Null while it waits."
    )


class OfAdjustments(Billing, generics.GenericAPIView):
    queryset = Adjustment.objects.select_related("tenant", "corrects", "line__statement__month")
    serializer_class = AdjustmentSerializer


class Adjustments(OfAdjustments, generics.ListAPIView):
    @extend_schema(responses={201: AdjustmentSerializer})
    def post(self, request: Request) -> Response:
        adjustment = services.adjust(self.user, **self.parse(AdjustmentSerializer))
        return Response(AdjustmentSerializer(adjustment).data, status.HTTP_201_CREATED)


class OneAdjustment(OfAdjustments, generics.RetrieveAPIView):
    def delete(self, request: Request, pk: int) -> Response:
        """Withdraws one that is still waiting."""
        services.withdraw_adjustment(self.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)


# The billing settings, and each pool's costs and methods.


class BillingSettingsSerializer(serializers.ModelSerializer):
    currency = serializers.SerializerMethodField()
    time_zone = serializers.SerializerMethodField()

    class Meta:
        model = BillingSettings
        fields = [*BillingSettings.EDITABLE, "currency", "time_zone"]

    def get_currency(self, chosen: BillingSettings) -> str:
        return settings.CURRENCY

    def get_time_zone(self, chosen: BillingSettings) -> str:
        return settings.TIME_ZONE


class PoolCostSerializer(serializers.ModelSerializer):
    class Meta:
        model = PoolCost
        fields = ["id", *PoolCost.EDITABLE]


class PoolMethodSerializer(serializers.ModelSerializer):
    tenant = VisibleTenant(allow_null=True, required=False, help_text="Of a dedicated pool. Null follows its grants.")

    class Meta:
        model = PoolMethod
        fields = ["starts_on", *PoolMethod.EDITABLE]


@extend_schema(responses=BillingSettingsSerializer)
class Settings(Billing, APIView):
    def get(self, request: Request) -> Response:
        return Response(BillingSettingsSerializer(BillingSettings.load()).data)

    @extend_schema(request=BillingSettingsSerializer)
    def patch(self, request: Request) -> Response:
        chosen = change_settings(self.user, **self.parse(BillingSettingsSerializer, partial=True))
        return Response(BillingSettingsSerializer(chosen).data)


class OfPool(Billing, generics.GenericAPIView):
    @cached_property
    def pool(self) -> Pool:
        return get_object_or_404(Pool, slug=self.kwargs["slug"])


class OfCosts(OfPool):
    serializer_class = PoolCostSerializer

    def get_queryset(self) -> QuerySet[PoolCost]:
        return PoolCost.objects.none() if self.describing else self.pool.costs.all()


class PoolCosts(OfCosts, generics.ListAPIView):
    @extend_schema(responses={201: PoolCostSerializer})
    def post(self, request: Request, slug: str) -> Response:
        cost = services.save_cost(self.user, PoolCost(pool=self.pool), **self.parse(PoolCostSerializer))
        return Response(PoolCostSerializer(cost).data, status.HTTP_201_CREATED)


class OnePoolCost(OfCosts, generics.RetrieveAPIView):
    def patch(self, request: Request, slug: str, pk: int) -> Response:
        cost = services.save_cost(self.user, self.get_object(), **self.parse(PoolCostSerializer, partial=True))
        return Response(PoolCostSerializer(cost).data)

    def delete(self, request: Request, slug: str, pk: int) -> Response:
        services.remove_cost(self.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)


class Methods(OfPool, generics.ListAPIView):
    serializer_class = PoolMethodSerializer

    def get_queryset(self) -> QuerySet[PoolMethod]:
        return PoolMethod.objects.none() if self.describing else self.pool.methods.select_related("tenant")

    @extend_schema(responses={201: PoolMethodSerializer})
    def post(self, request: Request, slug: str) -> Response:
        """A second method for one day replaces the first."""
        method = services.set_method(self.user, self.pool, **self.parse(PoolMethodSerializer))
        return Response(PoolMethodSerializer(method).data, status.HTTP_201_CREATED)


# A tenant's statements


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
