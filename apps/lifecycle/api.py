from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.catalog.models import Pool
from apps.common.api import Endpoint, ReasonSerializer
from apps.common.permissions import Permission
from apps.gateways.services import apply_now
from apps.jobs.api import JobSerializer
from apps.lifecycle import rotation
from apps.lifecycle.services import offboard
from apps.salts.models import CacheScope
from apps.salts.services import set_window
from apps.tenants.api import TenantEndpoint
from apps.tenants.models import Tenant, TopUp
from apps.tenants.services import tenants


class RotationSerializer(ReasonSerializer):
    ticket = serializers.CharField(max_length=100, allow_blank=True, default="")


class OffboardSerializer(ReasonSerializer):
    confirm = serializers.CharField(help_text="The tenant's slug.")


class StateSerializer(serializers.Serializer):
    state = serializers.CharField()
    applied = serializers.BooleanField(help_text="Whether every gateway replica has confirmed it.")


class WindowSerializer(serializers.ModelSerializer):
    class Meta:
        model = CacheScope
        fields = ["window_day", "window_hour"]
        extra_kwargs = {"window_day": {"default": None}, "window_hour": {"required": True}}


class TopUpSerializer(serializers.ModelSerializer):
    class Meta:
        model = TopUp
        fields = ["amount", "reason", "month"]
        read_only_fields = ["month"]


class RotateSalt(TenantEndpoint, APIView):
    permission = Permission.ROTATE_SALTS

    @extend_schema(request=RotationSerializer, responses={202: JobSerializer})
    def post(self, request: Request, slug: str) -> Response:
        job = rotation.rotate_tenant(self.user, self.tenant, **self.parse(RotationSerializer))
        return Response(JobSerializer(job).data, status.HTTP_202_ACCEPTED)


class RotatePool(Endpoint, APIView):
    permission = Permission.ROTATE_SALTS

    @extend_schema(request=RotationSerializer, responses={202: JobSerializer(many=True)})
    def post(self, request: Request, slug: str) -> Response:
        jobs = rotation.rotate_pool(self.user, get_object_or_404(Pool, slug=slug), **self.parse(RotationSerializer))
        return Response(JobSerializer(jobs, many=True).data, status.HTTP_202_ACCEPTED)


class RotationWindow(TenantEndpoint, APIView):
    def check_tenant(self, tenant: Tenant) -> None:
        tenant.require_owner(self.user, or_holder_of=Permission.ROTATE_SALTS)

    @extend_schema(request=WindowSerializer, responses=WindowSerializer)
    def put(self, request: Request, slug: str) -> Response:
        """Four hours from `window_hour`, in the billing time zone. Monday is day 0, and null is any day."""
        return Response(WindowSerializer(set_window(self.user, self.tenant, **self.parse(WindowSerializer))).data)


class Stop(TenantEndpoint, APIView):
    def check_tenant(self, tenant: Tenant) -> None:
        tenant.require_owner(self.user, or_holder_of=Permission.CONTROL_TENANTS)


class Suspend(Stop):
    @extend_schema(request=ReasonSerializer, responses=StateSerializer)
    def post(self, request: Request, slug: str) -> Response:
        tenants.suspend(self.user, self.tenant, **self.parse(ReasonSerializer))
        return Response({"state": self.tenant.shown_state, "applied": apply_now(self.tenant)})


class Resume(TenantEndpoint, APIView):
    permission = Permission.CONTROL_TENANTS

    @extend_schema(request=ReasonSerializer, responses=StateSerializer)
    def post(self, request: Request, slug: str) -> Response:
        tenants.resume(self.user, self.tenant, **self.parse(ReasonSerializer))
        return Response({"state": self.tenant.shown_state, "applied": apply_now(self.tenant)})


class Offboard(Stop):
    @extend_schema(request=OffboardSerializer, responses={202: JobSerializer})
    def post(self, request: Request, slug: str) -> Response:
        job = offboard(self.user, self.tenant, **self.parse(OffboardSerializer))
        return Response(JobSerializer(job).data, status.HTTP_202_ACCEPTED)


class TopUps(TenantEndpoint, APIView):
    permission = Permission.TOP_UP_BUDGETS

    @extend_schema(request=TopUpSerializer, responses={201: TopUpSerializer})
    def post(self, request: Request, slug: str) -> Response:
        extra = tenants.top_up(self.user, self.tenant, **self.parse(TopUpSerializer))
        return Response(TopUpSerializer(extra).data, status.HTTP_201_CREATED)
