from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.common.api import Endpoint, ReasonSerializer
from apps.common.permissions import Permission, require
from apps.jobs.api import JobSerializer
from apps.usage.rebuilding import request_rebuild
from apps.usage.retention import Holdings, set_retention


class HoldingsSerializer(serializers.Serializer):
    days = serializers.IntegerField(allow_null=True, help_text="How long request records are kept. Null is for ever.")
    oldest_day = serializers.DateField(allow_null=True)
    stored_days = serializers.IntegerField()
    stored_bytes = serializers.IntegerField()
    dropped_days = serializers.IntegerField()
    dropped_records = serializers.IntegerField()
    last_dropped_day = serializers.DateField(allow_null=True)


class RetentionSerializer(ReasonSerializer):
    days = serializers.IntegerField(allow_null=True, help_text="From 7 to 3,650, or null for ever.")
    drop_now = serializers.BooleanField(default=False, help_text="Needed if stored records are already older.")


class RebuildSerializer(serializers.Serializer):
    first = serializers.DateField()
    last = serializers.DateField(help_text="Included. Days are those of the billing time zone.")


class Retention(Endpoint, APIView):
    permission = Permission.VIEW_INFRASTRUCTURE

    @extend_schema(responses=HoldingsSerializer)
    def get(self, request: Request) -> Response:
        return Response(HoldingsSerializer(Holdings.load()).data)

    @extend_schema(request=RetentionSerializer, responses=HoldingsSerializer)
    def put(self, request: Request) -> Response:
        """For security. A job drops what is then too old."""
        require(self.user, Permission.SET_POLICY)
        set_retention(self.user, **self.parse(RetentionSerializer))
        return self.get(request)


class Rebuild(Endpoint, APIView):
    permission = Permission.IMPORT_LOGS

    @extend_schema(request=RebuildSerializer, responses={202: JobSerializer})
    def post(self, request: Request) -> Response:
        """Makes the roll-ups of these days afresh from their request records."""
        return Response(JobSerializer(request_rebuild(self.user, **self.parse(RebuildSerializer))).data, status=202)
