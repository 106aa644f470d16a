from functools import cached_property

from django.db.models import QuerySet
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.request import Request
from rest_framework.response import Response

from apps.catalog.api.base import Collection, named
from apps.catalog.models import Pool, Rate, ServedModel
from apps.catalog.services.rates import OwnRates, preview_rate, set_rate
from apps.common.permissions import Permission


class RateSerializer(serializers.ModelSerializer):
    """Prices for a million tokens. A second rate for one day corrects the first."""

    model = named(ServedModel.objects.all(), allow_null=True, default=None, help_text="Null for all of the pool's.")

    class Meta:
        model = Rate
        fields = ["starts_on", "model", "input", "cached_input", "output"]


class NewRateSerializer(RateSerializer):
    own_rates = serializers.ChoiceField(
        OwnRates.choices,
        required=False,
        help_text="A rate for all models needs it if any of them has other prices of its own on that day.",
    )
    dry_run = serializers.BooleanField(default=False, help_text="Gives `prices`, and saves nothing.")

    class Meta(RateSerializer.Meta):
        fields = [*RateSerializer.Meta.fields, "own_rates", "dry_run"]


class ModelPriceSerializer(serializers.Serializer):
    model = serializers.CharField(source="model.name")
    before = RateSerializer(allow_null=True, help_text="The rate that it had on that day.")
    rate = RateSerializer(allow_null=True)
    last_day = serializers.DateField(allow_null=True, help_text="Null unless a later rate takes over.")


class PricedRateSerializer(RateSerializer):
    prices = ModelPriceSerializer(many=True, help_text="What each of the pool's models costs from `starts_on`.")

    class Meta(RateSerializer.Meta):
        fields = [*RateSerializer.Meta.fields, "prices"]


class Rates(Collection):
    read_permission = Permission.VIEW_POOLS
    write_permission = Permission.SET_RATES
    serializer_class = RateSerializer

    @cached_property
    def pool(self) -> Pool:
        return get_object_or_404(Pool, slug=self.kwargs["slug"])

    def get_queryset(self) -> QuerySet[Rate]:
        return Rate.objects.none() if self.describing else self.pool.rates.select_related("model")

    @extend_schema(request=NewRateSerializer, responses={200: PricedRateSerializer, 201: PricedRateSerializer})
    def create(self, request: Request, slug: str) -> Response:
        values = self.parse(NewRateSerializer)
        dry_run = values.pop("dry_run") or serializers.BooleanField().run_validation(
            request.query_params.get("dry_run", False)
        )
        prices = preview_rate(self.pool, **values)
        if not dry_run:
            set_rate(self.user, self.pool, **values)
        reply = PricedRateSerializer(values | {"prices": prices})
        return Response(reply.data, status.HTTP_200_OK if dry_run else status.HTTP_201_CREATED)
