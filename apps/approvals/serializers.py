from typing import Any

from django.db.models import QuerySet
from rest_framework import serializers

from apps.approvals.forms.requesting import ANSWER_FIELDS
from apps.approvals.models import AccessRequest, Approval, Revision
from apps.approvals.options import pools_open_to
from apps.catalog.models import DataClass, Pool, ServedModel
from apps.tenants.api import VisibleTenant
from apps.tenants.models import TERM_FIELDS, Grant, Tenant


class OpenPool(serializers.SlugRelatedField):
    """A pool that is dedicated to someone else does not exist."""

    def get_queryset(self) -> QuerySet[Pool]:
        own = Grant.objects.current().filter(tenant__in=Tenant.objects.visible_to(self.context["request"].user))
        return pools_open_to(None) | Pool.objects.filter(pk__in=own.values("pool"))


class AnswersSerializer(serializers.ModelSerializer):
    data_class = serializers.SlugRelatedField("slug", queryset=DataClass.objects.all(), allow_null=True)
    models = serializers.SlugRelatedField("name", source="served_models", queryset=ServedModel.objects.all(), many=True)
    preferred_pool = OpenPool("slug", allow_null=True)

    class Meta:
        model = Revision
        fields = ["models" if name == "served_models" else name for name in (*ANSWER_FIELDS, "untrusted")]
        read_only_fields = ["untrusted"]


class NewRequestSerializer(AnswersSerializer):
    tenant = VisibleTenant(required=False)

    class Meta(AnswersSerializer.Meta):
        fields = ["tenant", *AnswersSerializer.Meta.fields]


class RequestSerializer(serializers.ModelSerializer):
    requester = serializers.EmailField(source="requester.email")
    owner = serializers.EmailField(source="owner.email")
    tenant = serializers.CharField(source="tenant.slug", allow_null=True)
    revision = serializers.IntegerField(source="current.number")
    submitted_at = serializers.DateTimeField(source="current.submitted_at", allow_null=True)
    answers = AnswersSerializer(source="current")

    class Meta:
        model = AccessRequest
        fields = ["id", "state", "is_change", "tenant", "requester", "owner", "revision", "submitted_at", "answers"]


class DataClassChoiceSerializer(serializers.ModelSerializer):
    data_kinds = serializers.ListField(source="kinds", child=serializers.CharField())

    class Meta:
        model = DataClass
        fields = ["slug", "name", "description", "data_kinds"]


class ChoicesSerializer(serializers.Serializer):
    data_classes = DataClassChoiceSerializer(many=True)
    models = serializers.ListField(child=serializers.CharField())
    pools = serializers.SerializerMethodField()

    def get_pools(self, offer: dict[str, Any]) -> list[str]:
        return [pool.slug for pool in offer["pools"]]


class TextSerializer(serializers.Serializer):
    text = serializers.CharField(max_length=2000, allow_blank=True, default="")


class RemarkSerializer(serializers.Serializer):
    revision = serializers.IntegerField(help_text="The revision that you read.")
    text = serializers.CharField(max_length=2000, help_text="The reason, or the question.")


class PlacementSerializer(serializers.Serializer):
    model = serializers.SlugRelatedField("name", queryset=ServedModel.objects.all())
    pool = serializers.SlugRelatedField("slug", queryset=Pool.objects.all())


class ApprovalSerializer(RemarkSerializer, serializers.ModelSerializer):
    data_class = serializers.SlugRelatedField("slug", queryset=DataClass.objects.all(), required=False)
    placements = PlacementSerializer(many=True)

    class Meta:
        model = Approval
        fields = ["revision", "text", "placements", *TERM_FIELDS]

    def validate_placements(self, placements: list[dict[str, Any]]) -> dict[ServedModel, Pool]:
        pools = {each["model"]: each["pool"] for each in placements}
        if len(pools) < len(placements):
            raise serializers.ValidationError("Give each model one pool.")
        return pools


class GivenApprovalSerializer(serializers.ModelSerializer):
    reviewer = serializers.EmailField(source="reviewer.email")
    data_class = serializers.CharField(source="data_class.slug")
    placements = PlacementSerializer(many=True)

    class Meta:
        model = Approval
        fields = ["reviewer", "reason", "placements", *TERM_FIELDS]


class DifferenceSerializer(serializers.Serializer):
    field = serializers.CharField()
    before = serializers.CharField()
    after = serializers.CharField(source="text")


class UnfitSerializer(serializers.Serializer):
    model = serializers.CharField(source="grant.model.name")
    pool = serializers.CharField(source="grant.pool.slug")
    why = serializers.CharField()


class ReviewSerializer(serializers.Serializer):
    ends = UnfitSerializer(many=True, help_text="Live grants that the requested terms forbid. Approval ends them.")
    differences = DifferenceSerializer(many=True, help_text="From the tenant, or else from the revision before.")
    understates_class = serializers.BooleanField(help_text="The kinds of data point to a stricter class.")
    approvers_needed = serializers.IntegerField()
    approvers_available = serializers.IntegerField()
    approvals = GivenApprovalSerializer(many=True, help_text="Those that count. A second must have the same terms.")


class ReasonAgainstSerializer(serializers.Serializer):
    rule = serializers.CharField()
    text = serializers.CharField()


class OptionSerializer(serializers.Serializer):
    model = serializers.CharField()
    pool = serializers.CharField(source="option.pool.slug")
    boundary = serializers.CharField(source="option.pool.boundary")
    permitted = serializers.BooleanField(source="option.permitted")
    reasons = ReasonAgainstSerializer(source="option.reasons", many=True)
    waits_for = serializers.CharField(source="option.waits_for", help_text="What going live needs, or empty.")
    neighbours = serializers.ListField(child=serializers.CharField(), allow_null=True)
    estimated_monthly_cost = serializers.DecimalField(None, 2, source="option.monthly_cost", allow_null=True)


class EventSerializer(serializers.Serializer):
    time = serializers.DateTimeField()
    who = serializers.EmailField(source="who.email")
    what = serializers.CharField()
    text = serializers.CharField()
