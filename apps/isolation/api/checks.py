from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.api import ReasonSerializer
from apps.common.permissions import Permission, require
from apps.isolation.api.serializers import ResultSerializer
from apps.isolation.models import CheckRun
from apps.isolation.services import accepting, requesting
from apps.jobs.api import JobSerializer
from apps.tenants.api import TenantEndpoint


class CheckSerializer(serializers.ModelSerializer):
    model = serializers.CharField(source="grant.model.name")
    pool = serializers.CharField(source="grant.pool.slug")
    accepted_by = serializers.EmailField(source="accepted_by.email", allow_null=True)

    class Meta:
        model = CheckRun
        fields = [
            *("id", "model", "pool", "verdict", "occasion", "salt_version", "created_at"),
            *("accepted_by", "acceptance_reason"),
        ]


class EvidenceSerializer(CheckSerializer):
    results = ResultSerializer(many=True)

    class Meta(CheckSerializer.Meta):
        fields = [*CheckSerializer.Meta.fields, "run", "results"]


class Checks(TenantEndpoint, viewsets.ReadOnlyModelViewSet):
    """A tenant's members may list its verdicts. One check, with its reasons, is for staff."""

    queryset = CheckRun.objects.select_related("grant__model", "grant__pool", "accepted_by")
    serializer_class = CheckSerializer

    def get_queryset(self) -> QuerySet[CheckRun]:
        return super().get_queryset().filter(grant__tenant__slug=self.kwargs.get("slug"))

    @extend_schema(responses=EvidenceSerializer)
    def retrieve(self, request: Request, *args: str, **kwargs: str) -> Response:
        require(self.user, Permission.VIEW_ISOLATION)
        return Response(EvidenceSerializer(self.get_object()).data)

    @extend_schema(request=None, responses={202: JobSerializer})
    def create(self, request: Request, slug: str) -> Response:
        job = requesting.request_check(self.user, self.tenant)
        return Response(JobSerializer(job).data, status.HTTP_202_ACCEPTED)

    @extend_schema(request=ReasonSerializer)
    @action(methods=["post"], detail=True, permission=Permission.REVIEW_REQUESTS)
    def accept(self, request: Request, slug: str, pk: str) -> Response:
        check = self.get_object()
        accepting.accept(self.user, check, **self.parse(ReasonSerializer))
        return Response(CheckSerializer(check).data)
