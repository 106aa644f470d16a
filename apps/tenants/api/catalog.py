"""The catalogue's routes that can put tenants in breach, with the others of the same paths."""

from drf_spectacular.utils import extend_schema
from rest_framework import status
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.catalog import services as catalog_services
from apps.catalog.api import (
    DataClassSerializer,
    EndpointsSerializer,
    NewPoolSerializer,
    PoolSerializer,
    PoolTermsSerializer,
    ServedModelSerializer,
)
from apps.catalog.models import DataClass, Pool, ServedModel
from apps.common.api import ReasonSerializer
from apps.common.permissions import Permission
from apps.jobs.api import JobSerializer
from apps.tenants.api.guard import Acknowledging, GuardedCollection, WouldBreachSerializer
from apps.tenants.services import catalog


class DataClassChangeSerializer(Acknowledging, DataClassSerializer):
    class Meta(DataClassSerializer.Meta):
        fields = [*DataClass.EDITABLE, "acknowledgement"]


class DataClasses(GuardedCollection):
    read_permission = Permission.VIEW_POOLS
    write_permission = Permission.SET_POLICY
    queryset = DataClass.objects.all()
    serializer_class = DataClassSerializer
    lookup_field = "slug"
    lookup_value_converter = "slug"

    @extend_schema(responses={201: DataClassSerializer})
    def create(self, request: Request) -> Response:
        data_class = catalog_services.save_data_class(self.user, DataClass(), **self.parse(DataClassSerializer))
        return Response(self.get_serializer(data_class).data, status.HTTP_201_CREATED)

    @extend_schema(request=DataClassChangeSerializer, responses={200: DataClassSerializer, 409: WouldBreachSerializer})
    def partial_update(self, request: Request, slug: str) -> Response:
        data_class = self.get_object()
        values = self.parse(DataClassChangeSerializer, instance=data_class, partial=True)
        return Response(self.get_serializer(catalog.change_data_class(self.user, data_class, **values)).data)


class ModelChangeSerializer(Acknowledging, ServedModelSerializer):
    class Meta(ServedModelSerializer.Meta):
        fields = [*ServedModelSerializer.Meta.fields, "acknowledgement"]


class Models(GuardedCollection):
    read_permission = Permission.VIEW_POOLS
    write_permission = Permission.SET_POLICY
    queryset = ServedModel.objects.select_related("cleared_for").prefetch_related("pools")
    serializer_class = ServedModelSerializer
    filterset_fields = ["name"]
    lookup_value_converter = "int"

    @extend_schema(request=ModelChangeSerializer, responses={200: ServedModelSerializer, 409: WouldBreachSerializer})
    def partial_update(self, request: Request, pk: int) -> Response:
        model = catalog.change_model(self.user, self.get_object(), **self.parse(ModelChangeSerializer, partial=True))
        return Response(self.get_serializer(model).data)


class PoolChangeSerializer(Acknowledging, PoolTermsSerializer):
    class Meta(PoolTermsSerializer.Meta):
        fields = [*PoolTermsSerializer.Meta.fields, "acknowledgement"]


class EndpointsChangeSerializer(Acknowledging, EndpointsSerializer):
    pass


class Pools(GuardedCollection):
    read_permission = Permission.VIEW_POOLS
    write_permission = Permission.MANAGE_POOLS
    queryset = Pool.objects.with_states().prefetch_related("accelerators")
    serializer_class = PoolSerializer
    filterset_fields = ["boundary", "tee"]
    lookup_field = "slug"
    lookup_value_converter = "slug"

    @extend_schema(request=NewPoolSerializer, responses={201: PoolSerializer})
    def create(self, request: Request) -> Response:
        """Reads the engines first. If one does not answer, nothing is stored."""
        pool = catalog_services.register_pool(self.user, **self.parse(NewPoolSerializer))
        return Response(self.get_serializer(pool).data, status.HTTP_201_CREATED)

    @extend_schema(request=PoolChangeSerializer, responses={200: PoolSerializer, 409: WouldBreachSerializer})
    def partial_update(self, request: Request, slug: str) -> Response:
        pool = self.get_object()
        values = self.parse(PoolChangeSerializer, instance=pool, partial=True)
        return Response(self.get_serializer(catalog.change_pool(self.user, pool, **values)).data)

    @extend_schema(request=EndpointsChangeSerializer, responses={200: PoolSerializer, 409: WouldBreachSerializer})
    @action(methods=["put"], detail=True)
    def endpoints(self, request: Request, slug: str) -> Response:
        """Replaces the endpoints and their API key together."""
        pool = catalog.set_endpoints(self.user, self.get_object(), **self.parse(EndpointsChangeSerializer))
        return Response(self.get_serializer(pool).data)

    @extend_schema(request=None, responses={202: JobSerializer})
    @action(methods=["post"], detail=True)
    def read(self, request: Request, slug: str) -> Response:
        """Starts a job that runs the preflight again."""
        job = catalog_services.request_reading(self.user, self.get_object())
        return Response(JobSerializer(job).data, status.HTTP_202_ACCEPTED)

    @extend_schema(request=ReasonSerializer, responses=PoolSerializer)
    @action(methods=["post"], detail=True)
    def retire(self, request: Request, slug: str) -> Response:
        """For good, and only once no tenant is on it. Its checks, usage and bills stay."""
        pool = catalog_services.retire_pool(self.user, self.get_object(), **self.parse(ReasonSerializer))
        return Response(self.get_serializer(pool).data)
