"""The result of an import, as the API and the command both give it."""

from rest_framework import serializers

from apps.approvals.importing.plans import Outcome


class ImportRowSerializer(serializers.Serializer):
    slug = serializers.CharField()
    name = serializers.CharField()
    owner = serializers.CharField()
    data_class = serializers.CharField(source="data_class.slug")
    models = serializers.ListField(source="model_names", child=serializers.CharField())
    monthly_budget = serializers.DecimalField(12, 2, allow_null=True)
    cost_centre = serializers.CharField()


class ImportOutcomeSerializer(serializers.Serializer):
    row = serializers.IntegerField()
    slug = serializers.CharField()
    outcome = serializers.ChoiceField([each.value for each in Outcome])
    request = serializers.IntegerField(allow_null=True, help_text="The request that this import made.")


class ImportRemarkSerializer(serializers.Serializer):
    row = serializers.IntegerField(allow_null=True)
    column = serializers.CharField(allow_null=True)
    message = serializers.CharField()


class ImportResultSerializer(serializers.Serializer):
    rows = ImportRowSerializer(source="lines", many=True)
    errors = ImportRemarkSerializer(many=True)  # type: ignore[assignment]
    warnings = ImportRemarkSerializer(many=True)
    outcomes = ImportOutcomeSerializer(source="lines", many=True)
    ignored_columns = serializers.ListField(child=serializers.CharField())
    invitees = serializers.ListField(child=serializers.CharField())
    created = serializers.IntegerField()
    fingerprint = serializers.CharField()
