from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import generics, mixins, status, viewsets
from rest_framework.decorators import action
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.common.api import Endpoint
from apps.common.permissions import Permission, require
from apps.usage.importing import queries, serializers
from apps.usage.importing.formats.suggesting import suggest
from apps.usage.importing.models import Alias, LogImport, SavedMap
from apps.usage.importing.services import aliases, imports, maps
from apps.usage.importing.views.imports import ImportFilter
from apps.usage.models import RejectedLine


class Imports(Endpoint, viewsets.ReadOnlyModelViewSet):
    permission = Permission.VIEW_INFRASTRUCTURE
    queryset = LogImport.objects.all().select_related("job")
    serializer_class = serializers.LogImportSerializer
    filterset_class = ImportFilter
    parser_classes = [MultiPartParser]

    @extend_schema(request=serializers.LogUploadSerializer, responses={202: serializers.LogImportSerializer})
    def create(self, request: Request) -> Response:
        """Reads a log and starts the job that stores its records. The import shows `read` of `total` as it goes."""
        require(self.user, Permission.IMPORT_LOGS)
        given = self.parse(serializers.LogUploadSerializer)
        fields = maps.find_map(given["field_map"], given["settings"])
        options = imports.Options(given["format"], fields, given["gateway"], given["pool"])
        log = imports.upload(self.user, given["file"], given["file"].name, options)
        return Response(self.get_serializer(log).data, status.HTTP_202_ACCEPTED)

    @extend_schema(responses=serializers.BadLineSerializer(many=True))
    @action(detail=True, url_path="bad-lines")
    def bad_lines(self, request: Request, pk: str) -> Response:
        lines = self.paginate_queryset(self.get_object().bad_lines.all())
        return self.get_paginated_response(serializers.BadLineSerializer(lines, many=True).data)


class FeedLines(Endpoint, generics.ListAPIView):
    """Lines from the gateways' live feed that could not be counted."""

    permission = Permission.VIEW_REQUEST_LOG
    queryset = RejectedLine.objects.order_by("-pk")
    serializer_class = serializers.RejectedFeedLineSerializer


class Waiting(Endpoint, generics.ListAPIView):
    """Teams that match no tenant. Their calls are counted once the name is made an alias."""

    permission = Permission.VIEW_TENANTS
    serializer_class = serializers.WaitingTeamSerializer

    def get_queryset(self) -> QuerySet:
        return queries.waiting_teams()


class Aliases(Endpoint, mixins.ListModelMixin, viewsets.GenericViewSet):
    permission = Permission.VIEW_TENANTS
    queryset = Alias.objects.select_related("tenant")
    serializer_class = serializers.AliasSerializer

    def create(self, request: Request) -> Response:
        """Assigns a name to a tenant, for the calls that wait and for later imports."""
        require(self.user, Permission.IMPORT_LOGS)
        alias = aliases.assign(self.user, **self.parse(self.serializer_class))
        return Response(self.get_serializer(alias).data, status.HTTP_201_CREATED)

    def destroy(self, request: Request, pk: str) -> Response:
        aliases.remove(self.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)


class Maps(Endpoint, viewsets.ReadOnlyModelViewSet):
    permission = Permission.IMPORT_LOGS
    queryset = SavedMap.objects.all()
    serializer_class = serializers.FieldMapSerializer
    lookup_field = "name"

    def create(self, request: Request) -> Response:
        saved = maps.save_map(self.user, SavedMap(), **self.parse(self.serializer_class))
        return Response(self.get_serializer(saved).data, status.HTTP_201_CREATED)

    def update(self, request: Request, name: str) -> Response:
        saved = maps.save_map(self.user, self.get_object(), **self.parse(self.serializer_class))
        return Response(self.get_serializer(saved).data)

    def destroy(self, request: Request, name: str) -> Response:
        maps.remove_map(self.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)


class SuggestMap(Endpoint, APIView):
    permission = Permission.IMPORT_LOGS
    parser_classes = [MultiPartParser]

    @extend_schema(request=serializers.LogSampleSerializer, responses=serializers.SuggestedMapSerializer)
    def post(self, request: Request) -> Response:
        """Proposes a field map from the names of a sample's fields. Nothing is stored."""
        names = maps.sample_fields(self.parse(serializers.LogSampleSerializer)["file"])
        return Response({"field_names": names, "settings": suggest(names)})
