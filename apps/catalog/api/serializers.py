from typing import Any

from rest_framework import serializers

from apps.catalog.api.base import named
from apps.catalog.models import BUILTIN, Accelerator, DataClass, Fault, Gateway, Pool, ServedModel
from apps.common.permissions import Permission
from tenancy_gateway.snapshot import EndpointState


class DataClassSerializer(serializers.ModelSerializer):
    class Meta:
        model = DataClass
        fields = ["slug", *DataClass.EDITABLE]


class ServedModelSerializer(serializers.ModelSerializer):
    cleared_for = named(DataClass.objects.all(), "slug", allow_null=True)
    pools: Any = serializers.SlugRelatedField(slug_field="slug", many=True, read_only=True)

    class Meta:
        model = ServedModel
        fields = ["id", "name", "revision", "licence", "cleared_for", "retires_on", "pools"]
        read_only_fields = ["name"]


class EngineFindingSerializer(serializers.Serializer):
    code = serializers.CharField()
    blocking = serializers.BooleanField()
    message = serializers.CharField()
    remedy = serializers.CharField()


class EngineSerializer(serializers.Serializer):
    url = serializers.CharField()
    state = serializers.ChoiceField([state.value for state in EndpointState])
    state_since = serializers.DateTimeField()
    state_reason = serializers.CharField()
    replicas = serializers.IntegerField(
        source="last_check.replicas", help_text="Behind this address, as measured. They cannot be held back singly."
    )
    version = serializers.CharField(source="engine.version")
    block_size = serializers.IntegerField(source="engine.block_size", allow_null=True)
    grain = serializers.IntegerField(source="last_check.grain", allow_null=True, help_text="In tokens, as measured.")
    prefix_caching = serializers.BooleanField(source="engine.prefix_caching", allow_null=True)
    token_details = serializers.BooleanField(source="engine.token_details", allow_null=True)
    read_at = serializers.DateTimeField()
    error = serializers.CharField()
    findings = EngineFindingSerializer(many=True)


class FaultSerializer(serializers.ModelSerializer):
    class Meta:
        model = Fault
        fields = [
            *("id", "part", "endpoint", "tenant", "stops_calls", "reason", "remedy"),
            *("exposed_since", "found_at", "run", "cleared_at", "cleared_by"),
        ]


class GatewayField(serializers.PrimaryKeyRelatedField):
    """The API calls the built-in gateway null."""

    def run_validation(self, *args: Any, **kwargs: Any) -> Gateway:
        return super().run_validation(*args, **kwargs) or Gateway.builtin()

    def to_representation(self, value: Any) -> str | None:
        return None if value.pk == BUILTIN else value.pk


class PoolTermsSerializer(serializers.ModelSerializer):
    """What an operator states about a pool."""

    accelerators = named(Accelerator.objects.all(), many=True, required=False)
    gateway = GatewayField(
        queryset=Gateway.objects.external(),
        allow_null=True,
        required=False,
        help_text="The name of a registered gateway, or null for the built-in one.",
    )

    class Meta:
        model = Pool
        fields = ["name", "boundary", "tee", "accelerators", "extra_fields", "gateway"]


class PoolSerializer(PoolTermsSerializer):
    readiness = serializers.CharField()
    engine_version = serializers.CharField()
    models = named(ServedModel.objects.all(), source="served_models", many=True)
    endpoints = EngineSerializer(source="listed_endpoints", many=True, required=False, help_text="Not for finance.")
    faults = FaultSerializer(source="open_faults", many=True, required=False, help_text="Not for finance.")

    class Meta(PoolTermsSerializer.Meta):
        fields = [
            *("slug", *PoolTermsSerializer.Meta.fields),
            *("readiness", "engine_version", "models", "endpoints", "faults", "engine_key_version"),
        ]

    def to_representation(self, pool: Pool) -> dict[str, Any]:
        shown = super().to_representation(pool)
        if not self.context["request"].user.can(Permission.VIEW_INFRASTRUCTURE):
            del shown["endpoints"], shown["faults"], shown["engine_key_version"]
        return shown


class EndpointsSerializer(serializers.Serializer):
    urls = serializers.ListField(child=serializers.CharField(max_length=300))
    api_key = serializers.CharField(
        default="",
        allow_blank=True,
        max_length=1000,
        write_only=True,
        help_text="It goes to Vault and cannot be read back. Empty or left out, the engines have no key.",
    )


class NewPoolSerializer(EndpointsSerializer, PoolTermsSerializer):
    class Meta(PoolTermsSerializer.Meta):
        fields = [*PoolTermsSerializer.Meta.fields, "urls", "api_key"]
