from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.approvals.importing import services
from apps.approvals.importing.plans import Upload
from apps.approvals.importing.serializers import ImportResultSerializer
from apps.common.api import Endpoint
from apps.common.permissions import Permission


class ImportSerializer(serializers.Serializer):
    file = serializers.FileField(allow_empty_file=True)
    sheet = serializers.CharField(default="", allow_blank=True, max_length=100)
    dry_run = serializers.BooleanField(default=False)
    fingerprint = serializers.CharField(default="", help_text="That of a dry run, to store only what it showed.")


class ImportTenants(Endpoint, APIView):
    permission = Permission.IMPORT_TENANTS
    parser_classes = [MultiPartParser]

    @extend_schema(request=ImportSerializer, responses=dict.fromkeys([200, 201, 400], ImportResultSerializer))
    def post(self, request: Request) -> Response:
        """Submits a request for each new row of a CSV, TSV or XLSX file. With any error, nothing is stored."""
        given = self.parse(ImportSerializer)
        upload = Upload.of(given["file"], given["file"].name, given["sheet"])
        # In the query too, where overlooking it would turn a trial into the real thing.
        if given["dry_run"] or serializers.BooleanField().run_validation(request.query_params.get("dry_run", False)):
            plan = services.preview(self.user, upload)
        else:
            plan = services.import_tenants(self.user, upload, previewed=given["fingerprint"])
        done = status.HTTP_201_CREATED if plan.created else status.HTTP_200_OK
        return Response(ImportResultSerializer(plan).data, status.HTTP_400_BAD_REQUEST if plan.errors else done)
