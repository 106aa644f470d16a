from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import status, views, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.catalog.api import FaultSerializer
from apps.catalog.models import Fault, Pool
from apps.common.api import Endpoint, ReasonSerializer
from apps.common.permissions import Permission, require
from apps.isolation import export
from apps.isolation.api.serializers import (
    CheckScheduleSerializer,
    FaultDetailSerializer,
    ProofDetailSerializer,
    ProofSerializer,
    RunDetailSerializer,
    RunSerializer,
    StartRunSerializer,
)
from apps.isolation.models import PoolRun, Schedule
from apps.isolation.services import accepting, requesting
from apps.isolation.standing import proof_of, proofs
from apps.jobs.api import JobSerializer


class Proofs(Endpoint, viewsets.GenericViewSet):
    """Where each pool's proof of isolation stands."""

    permission = Permission.VIEW_ISOLATION
    queryset = Pool.objects.all()
    serializer_class = ProofDetailSerializer
    lookup_field = "slug"
    lookup_value_converter = "slug"

    @extend_schema(responses=ProofSerializer(many=True))
    def list(self, request: Request) -> Response:
        page = self.paginate_queryset(proofs())
        return self.get_paginated_response(ProofSerializer(page, many=True).data)

    def retrieve(self, request: Request, slug: str) -> Response:
        return Response(ProofDetailSerializer(proof_of(self.get_object())).data)

    @extend_schema(request=ReasonSerializer)
    @action(methods=["post"], detail=True, permission=Permission.REVIEW_REQUESTS)
    def accept(self, request: Request, slug: str) -> Response:
        """Accept that this pool's cache cannot be checked, because caching is off."""
        accepting.accept_pool(self.user, self.get_object(), **self.parse(ReasonSerializer))
        return self.retrieve(request, slug)

    @extend_schema(request=ReasonSerializer)
    @action(methods=["post"], detail=True, permission=Permission.REVIEW_REQUESTS)
    def withdraw(self, request: Request, slug: str) -> Response:
        accepting.withdraw_acceptance(self.user, self.get_object(), **self.parse(ReasonSerializer))
        return self.retrieve(request, slug)


class OfOnePool(Endpoint, viewsets.ReadOnlyModelViewSet):
    permission = Permission.VIEW_ISOLATION
    lookup_value_converter = "int"

    @property
    def pool(self) -> Pool:
        return get_object_or_404(Pool, slug=self.kwargs["slug"])

    def get_queryset(self) -> QuerySet:
        return super().get_queryset().filter(pool=None if self.describing else self.pool)


class Faults(OfOnePool):
    """Failed checks, open or cleared. One by itself has the calls that it may have touched."""

    queryset = Fault.objects.all()
    serializer_class = FaultSerializer

    @extend_schema(responses=FaultDetailSerializer)
    def retrieve(self, request: Request, *args: str, **kwargs: str) -> Response:
        return Response(FaultDetailSerializer(self.get_object()).data)


class Runs(OfOnePool):
    queryset = PoolRun.objects.without_samples()
    serializer_class = RunSerializer

    @extend_schema(responses=RunDetailSerializer)
    def retrieve(self, request: Request, *args: str, **kwargs: str) -> Response:
        return Response(RunDetailSerializer(self.get_object()).data)

    @extend_schema(request=StartRunSerializer, responses={202: JobSerializer})
    def create(self, request: Request, slug: str) -> Response:
        require(self.user, Permission.RETRY_JOBS)
        job = requesting.request_run(self.user, self.pool, **self.parse(StartRunSerializer))
        return Response(JobSerializer(job).data, status.HTTP_202_ACCEPTED)

    @extend_schema(responses=OpenApiTypes.OBJECT)
    @action(detail=True)
    def samples(self, request: Request, slug: str, pk: int) -> Response:
        """The whole run with every raw sample, as the evidence pack holds it."""
        return Response(export.document(self.get_object()))

    @extend_schema(request=ReasonSerializer)
    @action(methods=["post"], detail=True, permission=Permission.REVIEW_REQUESTS)
    def accept(self, request: Request, slug: str, pk: int) -> Response:
        """Let the endpoints serve that wait on this run's inconclusive result."""
        run = self.get_object()
        accepting.accept_endpoints(self.user, run, **self.parse(ReasonSerializer))
        return Response(RunSerializer(run).data)

    @extend_schema(request=None)
    @action(methods=["post"], detail=True, permission=Permission.SET_POLICY)
    def baseline(self, request: Request, slug: str, pk: int) -> Response:
        run = self.get_object()
        requesting.set_baseline(self.user, run)
        return Response(RunSerializer(run).data)


class CheckSchedule(Endpoint, views.APIView):
    permission = Permission.VIEW_ISOLATION
    serializer_class = CheckScheduleSerializer

    def get(self, request: Request) -> Response:
        return Response(CheckScheduleSerializer(Schedule.load()).data)

    def patch(self, request: Request) -> Response:
        require(self.user, Permission.SET_POLICY)
        schedule = requesting.set_schedule(self.user, **self.parse(CheckScheduleSerializer, partial=True))
        return Response(CheckScheduleSerializer(schedule).data)
