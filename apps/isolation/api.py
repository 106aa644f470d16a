"""The API for checks, proofs, network probes, declarations and load tests."""

from functools import cached_property
from typing import Any

import msgspec
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import exceptions, serializers, status, views, viewsets
from rest_framework.authentication import BaseAuthentication
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.models import User
from apps.accounts.secrets import digest
from apps.catalog.api import Collection, FaultSerializer
from apps.catalog.models import Fault, Pool
from apps.common.api import Endpoint, ReasonSerializer
from apps.common.permissions import Permission, require
from apps.isolation import exports
from apps.isolation.models import (
    VANTAGES,
    CheckRun,
    Declaration,
    LoadTest,
    NetworkProbe,
    PoolRun,
    ProbeToken,
    Schedule,
    Topic,
    addresses_to_try,
)
from apps.isolation.pool_evidence import declared, standings
from apps.isolation.proofs import proof_of, proofs
from apps.isolation.serializers import (
    CapsSerializer,
    CheckScheduleSerializer,
    DeclarationSerializer,
    FaultDetailSerializer,
    LoadSamplesSerializer,
    LoadTestSerializer,
    NetworkProbeSerializer,
    PlanSerializer,
    ProofDetailSerializer,
    ProofSerializer,
    ResultSerializer,
    RunDetailSerializer,
    RunSerializer,
    StartRunSerializer,
)
from apps.isolation.services import acceptance, declarations, load_tests, network_probes, runs
from apps.isolation.services.network_probes import issue_token, set_addresses
from apps.jobs.api import JobSerializer
from apps.tenants.api import TenantEndpoint
from tenancy_probe.load import Caps
from tenancy_probe.network_probe import MAX_IPS, Observation, Seen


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
        job = runs.request_check(self.user, self.tenant)
        return Response(JobSerializer(job).data, status.HTTP_202_ACCEPTED)

    @extend_schema(request=ReasonSerializer)
    @action(methods=["post"], detail=True, permission=Permission.REVIEW_REQUESTS)
    def accept(self, request: Request, slug: str, pk: str) -> Response:
        check = self.get_object()
        acceptance.accept(self.user, check, **self.parse(ReasonSerializer))
        return Response(CheckSerializer(check).data)


# Proofs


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
        acceptance.accept_pool(self.user, self.get_object(), **self.parse(ReasonSerializer))
        return self.retrieve(request, slug)

    @extend_schema(request=ReasonSerializer)
    @action(methods=["post"], detail=True, permission=Permission.REVIEW_REQUESTS)
    def withdraw(self, request: Request, slug: str) -> Response:
        acceptance.withdraw_acceptance(self.user, self.get_object(), **self.parse(ReasonSerializer))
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
        job = runs.request_run(self.user, self.pool, **self.parse(StartRunSerializer))
        return Response(JobSerializer(job).data, status.HTTP_202_ACCEPTED)

    @extend_schema(responses=OpenApiTypes.OBJECT)
    @action(detail=True)
    def samples(self, request: Request, slug: str, pk: int) -> Response:
        """The whole run with every raw sample, as the evidence pack holds it."""
        return Response(exports.document(self.get_object()))

    @extend_schema(request=ReasonSerializer)
    @action(methods=["post"], detail=True, permission=Permission.REVIEW_REQUESTS)
    def accept(self, request: Request, slug: str, pk: int) -> Response:
        """Let the endpoints serve that wait on this run's inconclusive result."""
        run = self.get_object()
        acceptance.accept_endpoints(self.user, run, **self.parse(ReasonSerializer))
        return Response(RunSerializer(run).data)

    @extend_schema(request=None)
    @action(methods=["post"], detail=True, permission=Permission.SET_POLICY)
    def baseline(self, request: Request, slug: str, pk: int) -> Response:
        run = self.get_object()
        runs.set_baseline(self.user, run)
        return Response(RunSerializer(run).data)


class CheckSchedule(Endpoint, views.APIView):
    permission = Permission.VIEW_ISOLATION
    serializer_class = CheckScheduleSerializer

    def get(self, request: Request) -> Response:
        return Response(CheckScheduleSerializer(Schedule.load()).data)

    def patch(self, request: Request) -> Response:
        require(self.user, Permission.SET_POLICY)
        schedule = runs.set_schedule(self.user, **self.parse(CheckScheduleSerializer, partial=True))
        return Response(CheckScheduleSerializer(schedule).data)


# Network probes, declarations and load tests


class OfPool(Collection):
    read_permission = Permission.VIEW_ISOLATION
    write_permission = Permission.MANAGE_POOLS

    @cached_property
    def pool(self) -> Pool:
        return get_object_or_404(Pool, slug=self.kwargs["slug"])

    def get_queryset(self) -> QuerySet:
        rows = super().get_queryset()
        return rows.none() if self.describing else rows.filter(pool=self.pool)


# Declarations


class TopicSerializer(serializers.Serializer):
    topic = serializers.CharField()
    wording = serializers.CharField()
    state = serializers.CharField(help_text="stated, lapsed, withdrawn or not stated.")


class SignatureSerializer(serializers.Serializer):
    topic = serializers.ChoiceField(Topic.choices)
    wording = serializers.CharField(help_text="Exactly as `topics/` gives it.")
    basis = serializers.CharField(max_length=2000, help_text="What you looked at.")


class Declarations(OfPool):
    """An operator's signed word on what cannot be measured."""

    queryset = Declaration.objects.select_related("pool", "signed_by", "withdrawn_by")
    serializer_class = DeclarationSerializer

    @extend_schema(responses=TopicSerializer(many=True))
    @action(detail=False, pagination_class=None)
    def topics(self, request: Request, slug: str) -> Response:
        return Response(TopicSerializer(declared(self.pool), many=True).data)

    @extend_schema(request=SignatureSerializer, responses={201: DeclarationSerializer})
    def create(self, request: Request, slug: str) -> Response:
        declaration = declarations.sign(self.user, self.pool, **self.parse(SignatureSerializer))
        return Response(DeclarationSerializer(declaration).data, status.HTTP_201_CREATED)

    @extend_schema(request=ReasonSerializer)
    @action(methods=["post"], detail=True)
    def withdraw(self, request: Request, slug: str, pk: str) -> Response:
        declaration = self.get_object()
        declarations.withdraw(self.user, declaration, **self.parse(ReasonSerializer))
        return Response(DeclarationSerializer(declaration).data)


# Load tests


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
        return Response(PlanSerializer(load_tests.plan_for(self.pool, Caps(**self.parse(CapsSerializer)))).data)

    @extend_schema(request=CapsSerializer, responses={202: LoadTestSerializer})
    def create(self, request: Request, slug: str) -> Response:
        test = load_tests.request_test(self.user, self.pool, Caps(**self.parse(CapsSerializer)))
        return Response(LoadTestSerializer(test).data, status.HTTP_202_ACCEPTED)

    @extend_schema(request=None)
    @action(methods=["post"], detail=True)
    def stop(self, request: Request, slug: str, pk: str) -> Response:
        test = self.get_object()
        load_tests.stop_test(self.user, test)
        return Response(LoadTestSerializer(test).data)


# Network


class AddressesSerializer(serializers.Serializer):
    addresses = serializers.ListField(child=serializers.CharField(), help_text="Inter-node, each as host:port.")


class StandingSerializer(serializers.Serializer):
    vantage = serializers.CharField()
    state = serializers.CharField(help_text="pass, fail, inconclusive, out of date or not checked.")
    reason = serializers.CharField(source="gap")
    probe = serializers.IntegerField(source="probe.pk", allow_null=True)


class NetworkSerializer(AddressesSerializer):
    standings = StandingSerializer(many=True)


class ProbeTokenSerializer(serializers.Serializer):
    vantage = serializers.ChoiceField(list(VANTAGES))
    token = serializers.CharField(read_only=True, help_text="Shown once, and good for one upload.")
    expires_at = serializers.DateTimeField(read_only=True)
    command = serializers.CharField(read_only=True)


class Network(OfPool):
    queryset = NetworkProbe.objects.select_related("pool", "run_by")
    serializer_class = NetworkProbeSerializer
    filterset_fields = ["vantage", "verdict"]

    @extend_schema(responses=NetworkSerializer)
    def outline(self, request: Request, slug: str) -> Response:
        outline = {"addresses": self.pool.inter_node_addresses.all(), "standings": standings(self.pool)}
        return Response(NetworkSerializer(outline).data)

    @extend_schema(request=AddressesSerializer, responses=NetworkSerializer)
    def replace_addresses(self, request: Request, slug: str) -> Response:
        set_addresses(self.user, self.pool, **self.parse(AddressesSerializer))
        return self.outline(request, slug)

    @extend_schema(request=ProbeTokenSerializer, responses={201: ProbeTokenSerializer})
    def issue(self, request: Request, slug: str) -> Response:
        issued = issue_token(self.user, self.pool, **self.parse(ProbeTokenSerializer))
        return Response(
            ProbeTokenSerializer(issued).data, status.HTTP_201_CREATED, headers={"Cache-Control": "no-store"}
        )


# The one route that a probe token opens, and that nothing else does.


class ProbeTokenAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, ProbeToken]:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        token = ProbeToken.objects.select_related("pool", "issued_by").filter(digest=digest(secret.strip())).first()
        if scheme.lower() != "bearer" or token is None or not token.works:
            raise exceptions.AuthenticationFailed(network_probes.SPENT)
        return token.issued_by, token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class ProbeTokenScheme(OpenApiAuthenticationExtension):
    target_class = ProbeTokenAuthentication
    name = "probeToken"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class AssignmentSerializer(serializers.Serializer):
    pool = serializers.CharField()
    vantage = serializers.CharField()
    addresses = serializers.ListField(child=serializers.CharField())


class ObservationSerializer(serializers.Serializer):
    address = serializers.CharField(max_length=300)
    seen = serializers.ChoiceField([seen.value for seen in Seen])
    ips = serializers.ListField(child=serializers.IPAddressField(), max_length=MAX_IPS)
    detail = serializers.CharField(max_length=500, allow_blank=True, default="")


class ObservationsSerializer(serializers.Serializer):
    host = serializers.RegexField(r"^[\w.:-]+\Z", max_length=255)
    observations = ObservationSerializer(many=True, allow_empty=False)


class ProbeUpload(Endpoint, APIView):
    """For `tenancy-admin probe`, with a probe token: what to try, and what was seen."""

    authentication_classes = [ProbeTokenAuthentication]

    @property
    def token(self) -> ProbeToken:
        return self.request.auth

    @extend_schema(responses=AssignmentSerializer)
    def get(self, request: Request) -> Response:
        pool, vantage = self.token.pool, self.token.vantage
        return Response({"pool": pool.slug, "vantage": vantage, "addresses": addresses_to_try(pool, vantage)})

    @extend_schema(request=ObservationsSerializer, responses={201: NetworkProbeSerializer})
    def post(self, request: Request) -> Response:
        sent = self.parse(ObservationsSerializer)
        observations = msgspec.convert(sent["observations"], list[Observation])
        probe = network_probes.upload(self.token, host=sent["host"], observations=observations)
        return Response(NetworkProbeSerializer(probe).data, status.HTTP_201_CREATED)
