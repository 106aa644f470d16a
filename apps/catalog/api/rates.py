from functools import cached_property

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.request import Request
from rest_framework.response import Response

from apps.catalog.api.base import Collection, named
from apps.catalog.models import Pool, Rate, ServedModel
from apps.catalog.services.rates import set_rate
from apps.common.permissions import Permission


class RateSerializer(serializers.ModelSerializer):
    """Prices for a million tokens. A second rate for one day corrects the first."""

    model = named(ServedModel.objects.all(), allow_null=True, default=None, help_text="Null for all of the pool's.")

    class Meta:
        model = Rate
        fields = ["starts_on", "model", "input", "cached_input", "output"]


class Rates(Collection):
    read_permission = Permission.VIEW_POOLS
    write_permission = Permission.SET_RATES
    serializer_class = RateSerializer

    @cached_property
    def pool(self) -> Pool:
        return get_object_or_404(Pool, slug=self.kwargs["slug"])

    def get_queryset(self) -> QuerySet[Rate]:
        return Rate.objects.none() if self.describing else self.pool.rates.select_related("model")

    @extend_schema(responses={201: RateSerializer})
    def create(self, request: Request, slug: str) -> Response:
        rate = set_rate(self.user, self.pool, **self.parse(RateSerializer))
        return Response(self.get_serializer(rate).data, status.HTTP_201_CREATED)
