from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.catalog.api import named
from apps.catalog.models import Pool
from apps.common.api import Endpoint
from apps.common.permissions import Permission, require
from apps.operations.releases import queries, services
from apps.operations.releases.models import DECISIONS, Release, ReleaseState


class ReleaseSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    version = serializers.CharField()
    state = serializers.ChoiceField(ReleaseState.choices)
    noticed_at = serializers.DateTimeField()


class ReleaseRouteSerializer(serializers.Serializer):
    route = serializers.CharField(source="name")
    allowed = serializers.BooleanField(help_text="Whether it is on the allowlist. All others are closed.")


class ReleaseFindingSerializer(serializers.Serializer):
    code = serializers.CharField()
    blocking = serializers.BooleanField()
    message = serializers.CharField()
    remedy = serializers.CharField()


class SightingSerializer(serializers.Serializer):
    url = serializers.CharField()
    staging = serializers.BooleanField()
    pool = serializers.CharField(source="pool.slug", allow_null=True)
    first_seen_at = serializers.DateTimeField()
    gone_at = serializers.DateTimeField(allow_null=True)
    findings = ReleaseFindingSerializer(many=True)


class ReleaseReviewSerializer(serializers.Serializer):
    decision = serializers.ChoiceField(DECISIONS)
    note = serializers.CharField(max_length=2000)
    reviewer = serializers.CharField(source="reviewer.email", read_only=True)
    created_at = serializers.DateTimeField(read_only=True)


class ReleaseDetailSerializer(ReleaseSerializer):
    in_production_on = serializers.SerializerMethodField()
    compared_with = ReleaseSerializer(source="baseline", allow_null=True)
    added = ReleaseRouteSerializer(source="comparison.added", many=True)
    removed = ReleaseRouteSerializer(source="comparison.removed", many=True)
    unchanged = ReleaseRouteSerializer(source="comparison.unchanged", many=True)
    sightings = SightingSerializer(many=True)
    reviews = ReleaseReviewSerializer(many=True)

    def get_in_production_on(self, release: Release) -> list[str]:
        return [pool.slug for pool in queries.in_production().get(release.fingerprint, [])]


class StagingSerializer(serializers.Serializer):
    url = serializers.CharField(max_length=300)
    api_key = serializers.CharField(max_length=1000, required=False, allow_blank=True, write_only=True)
    pool = named(Pool.objects.in_service(), "slug", required=False, allow_null=True)


class Releases(Endpoint, viewsets.ReadOnlyModelViewSet):
    """Engine releases and their reviews."""

    permission = Permission.VIEW_INFRASTRUCTURE
    queryset = Release.objects.all()
    filterset_fields = ["state", "version"]
    lookup_value_converter = "int"

    def get_serializer_class(self) -> type[serializers.Serializer]:
        return ReleaseSerializer if self.action == "list" else ReleaseDetailSerializer

    @extend_schema(request=StagingSerializer, responses={201: ReleaseDetailSerializer})
    def create(self, request: Request) -> Response:
        """Reads the release from a staging endpoint. The key is not kept."""
        require(self.user, Permission.MANAGE_POOLS)
        release = services.read_staging(self.user, **self.parse(StagingSerializer))
        return Response(self.get_serializer(release).data, status.HTTP_201_CREATED)

    @extend_schema(request=ReleaseReviewSerializer, responses={201: ReleaseReviewSerializer})
    @action(methods=["post"], detail=True)
    def reviews(self, request: Request, pk: int) -> Response:
        require(self.user, Permission.REVIEW_REQUESTS)
        review = services.review(self.user, self.get_object(), **self.parse(ReleaseReviewSerializer))
        return Response(ReleaseReviewSerializer(review).data, status.HTTP_201_CREATED)
