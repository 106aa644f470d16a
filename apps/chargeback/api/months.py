from datetime import date

from django.http import Http404, HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.chargeback.analysis import DIMENSIONS, charged_by, pool_results
from apps.chargeback.api.base import MONTH, Billing, Download
from apps.chargeback.api.serializers import BookSerializer, MonthAnalysisSerializer, MonthTotalsSerializer
from apps.chargeback.cautions import warnings_of
from apps.chargeback.drafting import book_of
from apps.chargeback.exports.files import MONTH_FILES
from apps.chargeback.models import Month
from apps.chargeback.months import billing_months
from apps.chargeback.outlook import outlook
from apps.chargeback.services import closing
from apps.chargeback.sources import Sources
from apps.chargeback.totals import settled_totals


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
        return _book(closing.set_showback(self.user, month, **self.parse(MonthModeSerializer)))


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
        return _book(closing.close(self.user, month, **self.parse(CloseMonthSerializer)))


class Reopen(Billing, APIView):
    @extend_schema(parameters=[MONTH], request=None, responses=BookSerializer)
    def post(self, request: Request, month: date) -> Response:
        return _book(closing.reopen(self.user, month))


class Issue(Billing, APIView):
    @extend_schema(parameters=[MONTH], request=None, responses=BookSerializer)
    def post(self, request: Request, month: date) -> Response:
        return _book(closing.issue(self.user, month))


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
