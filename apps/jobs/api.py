from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.api import Endpoint
from apps.common.permissions import Permission
from apps.jobs import services
from apps.jobs.models import Job
from apps.jobs.views import JobFilter


class StepSerializer(serializers.Serializer):
    name = serializers.CharField(source="label")
    state = serializers.CharField()
    note = serializers.CharField()


class JobSerializer(serializers.ModelSerializer):
    steps = StepSerializer(many=True)

    class Meta:
        model = Job
        fields = [
            "id",
            "kind",
            "subject",
            "state",
            "error",
            "steps",
            "requested_by",
            "created_at",
            "finished_at",
        ]


class Jobs(Endpoint, viewsets.ReadOnlyModelViewSet):
    permission = Permission.VIEW_INFRASTRUCTURE
    queryset = Job.objects.all()
    serializer_class = JobSerializer
    filterset_class = JobFilter

    @extend_schema(request=None)
    @action(methods=["post"], detail=True)
    def retry(self, request: Request, pk: str) -> Response:
        job = self.get_object()
        services.retry(self.user, job)
        return Response(JobSerializer(job).data)
