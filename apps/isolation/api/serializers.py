from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.serializers import BooleanField, CharField, FloatField, IntegerField, ListField

from apps.catalog.api import FaultSerializer
from apps.catalog.models import Fault
from apps.isolation.checking.duration import estimates
from apps.isolation.models import PoolAcceptance, PoolRun, Schedule
from apps.isolation.reading import times
from apps.isolation.reading.comparison import compare
from apps.isolation.reading.grid import grid_of
from apps.isolation.services.accepting import acceptance_of
from apps.isolation.services.containment import exposure
from apps.isolation.standing import Proof


class ResultSerializer(serializers.Serializer):
    area = CharField()
    name = CharField()
    verdict = CharField()
    reason = CharField()
    remedy = CharField()
    model = CharField(help_text="Empty for every model.")
    endpoint = CharField()
    route = CharField()
    tenants = ListField(child=CharField(), help_text="Empty for every tenant.")
    part = CharField(allow_null=True, help_text="What was measured, and so what is at fault in a fail.")


class ExposedSerializer(serializers.Serializer):
    tenant = CharField()
    calls = IntegerField()
    last_call_at = serializers.DateTimeField()


class FaultDetailSerializer(FaultSerializer):
    exposure = serializers.SerializerMethodField()

    class Meta(FaultSerializer.Meta):
        fields = [*FaultSerializer.Meta.fields, "exposure"]

    @extend_schema_field(ExposedSerializer(many=True))
    def get_exposure(self, fault: Fault) -> Any:
        return ExposedSerializer(exposure(fault), many=True).data


class ArmSerializer(serializers.Serializer):
    model = CharField()
    words = IntegerField()
    arm = CharField()
    ms = ListField(child=FloatField())
    hits = IntegerField(allow_null=True)


class GridRowSerializer(serializers.Serializer):
    name = CharField()
    relations = ListField(child=CharField(allow_null=True))
    salt_lost = BooleanField()


class GridSerializer(serializers.Serializer):
    rows = GridRowSerializer(many=True)
    left_out = IntegerField()


class CheckChangeSerializer(serializers.Serializer):
    name = CharField()
    before = CharField()
    now = CharField()


class ShiftSerializer(serializers.Serializer):
    model = CharField()
    words = IntegerField()
    arm = CharField()
    before = FloatField()
    now = FloatField()


class RunComparisonSerializer(serializers.Serializer):
    baseline = IntegerField(source="baseline.pk")
    fingerprint = CheckChangeSerializer(many=True)
    verdicts = CheckChangeSerializer(many=True)
    times = ShiftSerializer(many=True)


class RunSerializer(serializers.ModelSerializer):
    class Meta:
        model = PoolRun
        fields = [
            *("id", "verdict", "occasion", "depth", "whole_pool", "is_baseline"),
            *("started_at", "finished_at", "requests", "fingerprint"),
        ]


class RunDetailSerializer(RunSerializer):
    results = ResultSerializer(many=True)
    leak_rate_bound = serializers.SerializerMethodField()
    arms = serializers.SerializerMethodField()
    matrix = serializers.SerializerMethodField()
    comparison = serializers.SerializerMethodField()

    class Meta(RunSerializer.Meta):
        fields = [*RunSerializer.Meta.fields, "results", "leak_rate_bound", "arms", "matrix", "comparison"]

    def get_leak_rate_bound(self, run: PoolRun) -> float | None:
        return times.leak_rate_bound(run)

    @extend_schema_field(ArmSerializer(many=True))
    def get_arms(self, run: PoolRun) -> Any:
        return ArmSerializer(times.distributions(run.measured), many=True).data

    @extend_schema_field(GridSerializer)
    def get_matrix(self, run: PoolRun) -> Any:
        return GridSerializer(grid_of(run.measured)).data

    @extend_schema_field(RunComparisonSerializer(allow_null=True))
    def get_comparison(self, run: PoolRun) -> Any:
        return RunComparisonSerializer(found).data if (found := compare(run)) else None


class StartRunSerializer(serializers.Serializer):
    thorough = BooleanField(default=False)


class RunEstimateSerializer(serializers.Serializer):
    depth = CharField()
    requests = IntegerField()
    seconds = FloatField()


class PoolAcceptanceSerializer(serializers.ModelSerializer):
    accepted_by = serializers.EmailField(source="accepted_by.email")

    class Meta:
        model = PoolAcceptance
        fields = ["accepted_by", "accepted_at", "reason"]


class ProofSerializer(serializers.Serializer):
    pool = CharField(source="pool.slug")
    verdict = CharField(allow_null=True)
    grants = serializers.DictField(child=IntegerField(), help_text="How many have each verdict.")
    checked_at = serializers.DateTimeField(allow_null=True)
    why_stale = CharField(help_text="Empty while it is fresh.")


class ProofDetailSerializer(ProofSerializer):
    estimates = serializers.SerializerMethodField()
    acceptance = serializers.SerializerMethodField()

    @extend_schema_field(RunEstimateSerializer(many=True))
    def get_estimates(self, proof: Proof) -> Any:
        return RunEstimateSerializer(estimates(proof.pool), many=True).data

    @extend_schema_field(PoolAcceptanceSerializer(allow_null=True))
    def get_acceptance(self, proof: Proof) -> Any:
        return PoolAcceptanceSerializer(found).data if (found := acceptance_of(proof.pool)) else None


class CheckScheduleSerializer(serializers.ModelSerializer):
    class Meta:
        model = Schedule
        fields = Schedule.EDITABLE
