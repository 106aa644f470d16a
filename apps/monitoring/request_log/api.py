from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import generics, serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from apps.common.api import Endpoint
from apps.common.permissions import Permission
from apps.monitoring.request_log import services
from apps.monitoring.request_log.filters import RecordFilter
from apps.usage.models import Record

FIELDS = (
    *("time", "id", "tenant", "key", "gateway", "route", "model", "pool", "status", "outcome", "cause", "stream"),
    *("input_tokens", "cached_tokens", "output_tokens", "estimated", "ttft_ms", "duration_ms"),
    *("salt_version", "sent_salt", "probe"),
)


class LoggedRequestSerializer(serializers.ModelSerializer):
    class Meta:
        model = Record
        fields = FIELDS


@extend_schema_serializer(many=False)
class LogPageSerializer(serializers.Serializer):
    next = serializers.URLField(allow_null=True)
    results = LoggedRequestSerializer(many=True)


class RequestLog(Endpoint, generics.GenericAPIView):
    permission = Permission.VIEW_REQUEST_LOG
    queryset = Record.objects.none()
    filterset_class = RecordFilter
    pagination_class = None

    @extend_schema(responses=LogPageSerializer, filters=True)
    def get(self, request: Request) -> Response:
        """The latest first, with no count. Each call goes in the audit log."""
        # A misspelt filter would otherwise match everything.
        if unknown := sorted(request.query_params.keys() - RecordFilter.base_filters.keys()):
            raise serializers.ValidationError({name: ["There is no such filter."] for name in unknown})
        found = services.search(self.user, request.query_params)
        following = found.following and replace_query_param(request.build_absolute_uri(), "before", found.following)
        return Response(LogPageSerializer({"next": following, "results": found.records}).data)
