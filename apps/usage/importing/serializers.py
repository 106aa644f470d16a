from rest_framework import serializers

from apps.tenants.models import Tenant
from apps.usage.importing.models import Alias, BadLine, Format, LogImport, SavedMap
from apps.usage.models import RejectedLine


class LogImportSerializer(serializers.ModelSerializer):
    read = serializers.IntegerField(help_text="The sum of `stored`, `duplicates` and `rejected`.")
    state = serializers.CharField()
    warnings = serializers.ListField(child=serializers.CharField())
    format = serializers.CharField()

    class Meta:
        model = LogImport
        fields = [
            *("read", "stored", "duplicates", "rejected", "waiting", "without_pool", "covered", "unmatched", "total"),
            *("id", "name", "format", "gateway", "pool", "first_at", "last_at", "state", "error", "warnings"),
            *("job", "requested_by", "created_at", "finished_at"),
        ]


class LogUploadSerializer(serializers.Serializer):
    file = serializers.FileField(allow_empty_file=True)
    format = serializers.ChoiceField(Format.choices, default="", help_text="Detected if left out.")
    field_map = serializers.CharField(default="", help_text="The name of a saved one.")
    settings = serializers.JSONField(default=None, binary=True, help_text="A field map, or changes to the saved one.")
    gateway = serializers.CharField(default="", help_text="Which gateway wrote the log.")
    pool = serializers.CharField(default="", help_text="The pool of records that name none.")


class BadLineSerializer(serializers.ModelSerializer):
    class Meta:
        model = BadLine
        fields = ["number", "reason"]


class RejectedFeedLineSerializer(serializers.ModelSerializer):
    class Meta:
        model = RejectedLine
        fields = ["received_at", "reason", "digest"]


class WaitingTeamSerializer(serializers.Serializer):
    name = serializers.CharField(source="team")
    known_as = serializers.CharField()
    records = serializers.IntegerField()
    tokens = serializers.IntegerField(source="total_tokens")
    first_at = serializers.DateTimeField()
    last_at = serializers.DateTimeField()


class AliasSerializer(serializers.ModelSerializer):
    name = serializers.CharField(max_length=100)
    tenant = serializers.SlugRelatedField(
        slug_field="slug", queryset=Tenant.objects.all(), allow_null=True, help_text="Null counts them as unattributed."
    )

    class Meta:
        model = Alias
        fields = ["id", "name", "tenant"]


class FieldMapSerializer(serializers.ModelSerializer):
    name = serializers.CharField(max_length=50)
    settings = serializers.DictField(child=serializers.CharField(allow_blank=True))

    class Meta:
        model = SavedMap
        fields = ["name", "settings"]


class LogSampleSerializer(serializers.Serializer):
    file = serializers.FileField()


class SuggestedMapSerializer(serializers.Serializer):
    field_names = serializers.ListField(child=serializers.CharField())
    settings = serializers.DictField(child=serializers.CharField())
