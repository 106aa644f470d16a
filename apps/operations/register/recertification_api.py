import msgspec
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import generics, serializers, status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.common.api import Endpoint
from apps.common.permissions import Permission, require
from apps.operations.register import recertification
from apps.operations.register.access import access_of
from apps.tenants.models import Tenant


class RoundSerializer(serializers.Serializer):
    tenant = serializers.CharField(source="slug")
    recertified = serializers.BooleanField(help_text="In this round.")
    recertified_at = serializers.DateTimeField(allow_null=True)
    recertified_by = serializers.CharField(allow_null=True)


class RecertificationSerializer(serializers.Serializer):
    fingerprint = serializers.CharField(help_text="Of the access that was reviewed, as GET gives it.")
    note = serializers.CharField(max_length=2000, write_only=True, required=False, allow_blank=True)
    access = serializers.JSONField(read_only=True, help_text="Members, groups, keys and grants.")


class Round(Endpoint, generics.ListAPIView):
    """Each tenant, and whether its access has been recertified in this round."""

    permission = Permission.VIEW_AUDIT
    serializer_class = RoundSerializer

    def get_queryset(self) -> QuerySet[Tenant]:
        return Tenant.objects.none() if self.describing else recertification.this_round()


class Recertify(Endpoint, APIView):
    serializer_class = RecertificationSerializer

    def tenant(self, needed: Permission) -> Tenant:
        tenant = get_object_or_404(Tenant.objects.visible_to(self.user), slug=self.kwargs["slug"])
        require(self.user, needed)
        return tenant

    def get(self, request: Request, slug: str) -> Response:
        """The access that there is to review."""
        access = access_of(self.tenant(Permission.VIEW_AUDIT))
        return Response({"fingerprint": access.fingerprint, "access": msgspec.to_builtins(access)})

    @extend_schema(responses={201: RecertificationSerializer})
    def post(self, request: Request, slug: str) -> Response:
        """Confirms that all of it is still needed."""
        tenant, values = self.tenant(Permission.REVIEW_REQUESTS), self.parse(RecertificationSerializer)
        done = recertification.recertify(self.user, tenant, **values)
        return Response({"fingerprint": values["fingerprint"], "access": done.access}, status.HTTP_201_CREATED)
