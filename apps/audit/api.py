from django.http import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import pagination, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.audit import exports
from apps.audit.models import Entry
from apps.audit.verification import check_head
from apps.audit.views import EntryFilter
from apps.common.api import Endpoint
from apps.common.pagination import Pagination
from apps.common.permissions import Permission


class EntrySerializer(serializers.ModelSerializer):
    time = serializers.CharField(source="exact_time")
    previous_hash = serializers.CharField()
    summary = serializers.CharField()

    class Meta:
        model = Entry
        fields = [*exports.COLUMNS, "summary"]


class AuditHeadSerializer(serializers.Serializer):
    head = serializers.CharField(allow_null=True, help_text="NUMBER:HASH")
    problem = serializers.CharField(allow_null=True)


class ByNumber(pagination.CursorPagination):
    ordering = "-number"
    page_size = Pagination.page_size
    page_size_query_param = Pagination.page_size_query_param
    max_page_size = Pagination.max_page_size


class Entries(Endpoint, viewsets.ReadOnlyModelViewSet):
    """Newest first, and with no count: follow `next`."""

    permission = Permission.VIEW_AUDIT
    queryset = Entry.objects.with_previous_hash()
    serializer_class = EntrySerializer
    filterset_class = EntryFilter
    pagination_class = ByNumber

    @extend_schema(
        parameters=[OpenApiParameter("export", enum=list(exports.FORMATS), default="jsonl")],
        responses={(200, kind.partition(";")[0]): OpenApiTypes.BINARY for kind in exports.FORMATS.values()},
        filters=True,
    )
    @action(detail=False)
    def export(self, request: Request) -> HttpResponseBase:
        """Every entry that matches, oldest first."""
        entries = self.filter_queryset(Entry.objects.all())
        return exports.download(entries, request.query_params.get("export", "jsonl"))  # type: ignore[arg-type]

    @extend_schema(responses=AuditHeadSerializer)
    @action(detail=False, url_path="head", url_name="head")
    def kept_head(self, request: Request) -> Response:
        """Keep it elsewhere, and give it to `audit-verify --head` later."""
        head, finding = check_head()
        return Response(AuditHeadSerializer({"head": head, "problem": finding.message if finding else None}).data)
