from rest_framework import serializers

from apps.isolation.surroundings.models import Declaration, LoadTest, NetworkProbe


class FindingSerializer(serializers.Serializer):
    name = serializers.CharField(help_text="The address.")
    verdict = serializers.CharField()
    reason = serializers.CharField()
    remedy = serializers.CharField()


class NetworkProbeSerializer(serializers.ModelSerializer):
    pool = serializers.CharField(source="pool.slug")
    run_by = serializers.EmailField(source="run_by.email")
    checks = FindingSerializer(source="results", many=True)

    class Meta:
        model = NetworkProbe
        fields = ["id", "pool", "vantage", "host", "run_by", "created_at", "verdict", "checks", "observations"]


class DeclarationSerializer(serializers.ModelSerializer):
    pool = serializers.CharField(source="pool.slug")
    state = serializers.CharField(help_text="stated, lapsed or withdrawn. It is never measured.")
    signed_by = serializers.EmailField(source="signed_by.email")
    withdrawn_by = serializers.EmailField(source="withdrawn_by.email", allow_null=True)
    end_reason = serializers.CharField(source="why_ended")

    class Meta:
        model = Declaration
        fields = [
            *("id", "pool", "topic", "state", "wording", "basis", "setup", "signed_by", "signed_at"),
            *("ended_at", "end_reason", "withdrawn_by"),
        ]


class CapsSerializer(serializers.Serializer):
    seconds = serializers.IntegerField(required=False, help_text="The length of each run.")
    concurrency = serializers.IntegerField(required=False, help_text="The most requests at once.")
    requests = serializers.IntegerField(required=False, help_text="The most requests in each run.")
    alone = serializers.IntegerField(required=False, help_text="How many tenants then get a run by themselves.")
    least = serializers.IntegerField(required=False, help_text="The requests that a quiet tenant sends in each run.")


class LoadSerializer(serializers.Serializer):
    tenant = serializers.CharField()
    basis = serializers.CharField(source="source")
    per_minute = serializers.FloatField()
    mean_input = serializers.IntegerField()
    mean_output = serializers.IntegerField()
    objective_ms = serializers.IntegerField(allow_null=True)
    wanted = serializers.IntegerField(help_text="Requests in a run at its own rate.")
    requests = serializers.IntegerField(help_text="The same, under the cap.")


class PlanSerializer(serializers.Serializer):
    caps = CapsSerializer()
    runs = serializers.IntegerField()
    expected_seconds = serializers.IntegerField()
    longest_seconds = serializers.IntegerField()
    loads = LoadSerializer(many=True)


class LoadFiguresSerializer(serializers.Serializer):
    samples = serializers.IntegerField()
    ttft_p50_ms = serializers.FloatField(source="p50", allow_null=True)
    ttft_p95_ms = serializers.FloatField(source="p95", allow_null=True)
    ttft_p99_ms = serializers.FloatField(source="p99", allow_null=True)
    late = serializers.IntegerField()
    unanswered = serializers.IntegerField()
    failed = serializers.IntegerField()
    throttled = serializers.IntegerField()
    requests_per_minute = serializers.FloatField()
    output_tokens_per_second = serializers.FloatField()


class AdviceSerializer(serializers.Serializer):
    tenant = serializers.CharField(source="load.tenant")
    objective = serializers.CharField(help_text="met, missed, unclear or not set.")
    together = LoadFiguresSerializer()
    alone = LoadFiguresSerializer(allow_null=True)
    dedicated_pool = serializers.BooleanField(help_text="Whether one is advised.")
    advice = serializers.CharField()


class LoadReportSerializer(serializers.Serializer):
    verdict = serializers.CharField()
    scaled_down = serializers.ListField(child=serializers.CharField())
    tenants = AdviceSerializer(source="rows", many=True)


class LoadTestSerializer(serializers.ModelSerializer):
    pool = serializers.CharField(source="pool.slug")
    requested_by = serializers.EmailField(source="requested_by.email")
    state = serializers.CharField()
    plan = PlanSerializer()
    report = LoadReportSerializer(allow_null=True)

    class Meta:
        model = LoadTest
        fields = ["id", "pool", "state", "job", "requested_by", "created_at", "finished_at", "plan", "report"]


class LoadSamplesSerializer(LoadTestSerializer):
    class Meta(LoadTestSerializer.Meta):
        fields = [*LoadTestSerializer.Meta.fields, "measured"]
