from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils import timezone
from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from apps.usage.dashboard import Board
from apps.usage.filters import UsageFilter
from apps.usage.periods import Period


def amount(**options: Any) -> serializers.DecimalField:
    # A rate has six decimal places and is per million tokens, so twelve lose nothing.
    return serializers.DecimalField(max_digits=None, decimal_places=12, normalize_output=True, **options)


def currency() -> serializers.CharField:
    return serializers.CharField(default=lambda: settings.CURRENCY)


class TtftSerializer(serializers.Serializer):
    p50 = serializers.FloatField(allow_null=True)
    p95 = serializers.FloatField(allow_null=True)
    p99 = serializers.FloatField(allow_null=True)
    samples = serializers.IntegerField(help_text="Only streamed calls have a TTFT.")


class UsageCountsSerializer(serializers.Serializer):
    requests = serializers.IntegerField(help_text="Calls that a model answered, in whole or in part.")
    input_tokens = serializers.IntegerField(help_text="Includes the cached ones.")
    cached_tokens = serializers.IntegerField()
    output_tokens = serializers.IntegerField()
    cost = amount(help_text="Not rounded.")
    refused = serializers.IntegerField(help_text="Calls that were turned away. Not in `requests`.")
    failed = serializers.IntegerField(help_text="Calls that the engine failed. Not in `requests`.")
    unknown = serializers.IntegerField(help_text="Calls with no input or no output count. The sums lack it.")
    cached_unknown = serializers.IntegerField(help_text="Calls with no cached count, priced as uncached.")
    estimated = serializers.IntegerField(help_text="Calls whose tokens the gateway had to estimate.")
    unpriced = serializers.IntegerField(help_text="Calls that no rate covers. `cost` lacks them.")


class FiguresSerializer(UsageCountsSerializer):
    ttft_ms = TtftSerializer(source="ttft")
    hit_ratio_percent = serializers.FloatField(source="hit_ratio", allow_null=True, help_text="Of input tokens.")
    tokens_a_second = serializers.FloatField(allow_null=True, help_text="Of one streamed answer, after its first.")


class StepUsageSerializer(serializers.Serializer):
    start = serializers.DateTimeField()
    usage = FiguresSerializer()


class WindowSerializer(serializers.Serializer):
    start = serializers.DateTimeField(source="window.start")
    end = serializers.DateTimeField(source="window.end", help_text="Not included.")
    currency = currency()


class SeriesSerializer(WindowSerializer):
    zone = serializers.CharField(source="window.zone")
    step = serializers.CharField(source="window.step_name", help_text="`hour` or `day`.")
    total = FiguresSerializer()
    series = StepUsageSerializer(many=True, help_text="Only the steps that had a call.")


def read_filter(form_class: type[UsageFilter], request: Request) -> UsageFilter:
    form = form_class(request.query_params)
    if not form.is_valid():
        raise ValidationError(form.errors.as_data())
    return form


def parameters(form_class: type[UsageFilter]) -> list[OpenApiParameter]:
    return [
        OpenApiParameter(name, description=str(field.help_text), enum=Period.values if name == "period" else None)
        for name, field in form_class({}).fields.items()
    ]


def present(serializer_class: type[WindowSerializer], board: Board) -> Response:
    with timezone.override(board.window.zone):
        return Response(serializer_class(board).data)
