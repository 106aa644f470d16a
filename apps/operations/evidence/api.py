from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.api import Endpoint
from apps.common.permissions import Permission
from apps.operations.evidence import services
from apps.operations.evidence.models import EvidencePack
from apps.operations.evidence.views import attachment


class EvidencePackSerializer(serializers.ModelSerializer):
    state = serializers.CharField(read_only=True, help_text="ready, or else the state of its job.")

    class Meta:
        model = EvidencePack
        read_only_fields = ["id", "job", "requested_by", "built_at", "size", "digest", "public_key"]
        fields = [*read_only_fields, "first_day", "last_day", "state"]


class EvidencePacks(Endpoint, viewsets.ReadOnlyModelViewSet):
    permission = Permission.VIEW_AUDIT
    queryset = EvidencePack.objects.select_related("job")
    serializer_class = EvidencePackSerializer
    filterset_fields = ["digest"]
    lookup_value_converter = "int"

    @extend_schema(responses={202: EvidencePackSerializer})
    def create(self, request: Request) -> Response:
        """Starts a job. Download the pack once its state is `ready`."""
        pack = services.request_pack(self.user, **self.parse(EvidencePackSerializer))
        return Response(self.get_serializer(pack).data, status.HTTP_202_ACCEPTED)

    @extend_schema(responses={(200, "application/zip"): OpenApiTypes.BINARY})
    @action(detail=True)
    def download(self, request: Request, pk: int) -> StreamingHttpResponse:
        pack = self.get_object()
        return attachment(pack, services.download(self.user, pack))
