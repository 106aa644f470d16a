from drf_spectacular.utils import extend_schema
from rest_framework import status
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.permissions import Permission
from apps.isolation.surroundings.api.base import OfPool
from apps.isolation.surroundings.api.serializers import (
    CapsSerializer,
    LoadSamplesSerializer,
    LoadTestSerializer,
    PlanSerializer,
)
from apps.isolation.surroundings.models import LoadTest
from apps.isolation.surroundings.services import neighbours
from tenancy_probe.load import Caps


class LoadTests(OfPool):
    """Each tenant's own load, sent together and then alone. One test comes with its raw samples."""

    write_permission = Permission.RETRY_JOBS
    queryset = LoadTest.objects.select_related("pool", "requested_by", "job")
    serializer_class = LoadTestSerializer

    @extend_schema(responses=LoadSamplesSerializer)
    def retrieve(self, request: Request, *args: str, **kwargs: str) -> Response:
        return Response(LoadSamplesSerializer(self.get_object()).data)

    @extend_schema(request=CapsSerializer, responses=PlanSerializer)
    @action(methods=["post"], detail=False)
    def plan(self, request: Request, slug: str) -> Response:
        """What a test with these caps would send, and for how long. It sends nothing."""
        return Response(PlanSerializer(neighbours.plan_for(self.pool, Caps(**self.parse(CapsSerializer)))).data)

    @extend_schema(request=CapsSerializer, responses={202: LoadTestSerializer})
    def create(self, request: Request, slug: str) -> Response:
        test = neighbours.request_test(self.user, self.pool, Caps(**self.parse(CapsSerializer)))
        return Response(LoadTestSerializer(test).data, status.HTTP_202_ACCEPTED)

    @extend_schema(request=None)
    @action(methods=["post"], detail=True)
    def stop(self, request: Request, slug: str, pk: str) -> Response:
        test = self.get_object()
        neighbours.stop_test(self.user, test)
        return Response(LoadTestSerializer(test).data)
