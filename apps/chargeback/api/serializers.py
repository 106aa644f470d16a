"""What the API and the `statements` command say of months and statements."""

from decimal import Decimal
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from apps.chargeback.kinds import LineKind, PoolLineKind
from apps.chargeback.models import MonthState


class Exact(serializers.DecimalField):
    """A string with the places that it has: those of the currency, for an amount."""

    def __init__(self, **options: Any) -> None:
        super().__init__(None, None, **options)

    def to_representation(self, value: Any) -> Any:
        return f"{Decimal(value):f}"


class LineSerializer(serializers.Serializer):
    """Tenants read this, so it has nothing that tells how busy a pool was."""

    kind = serializers.ChoiceField(LineKind.choices)
    method = serializers.CharField()
    cost_centre = serializers.CharField()
    pool = serializers.CharField()
    model = serializers.CharField()
    first_day = serializers.DateField()
    last_day = serializers.DateField()
    quantity = Exact()
    unit = serializers.CharField()
    price = Exact(allow_null=True, help_text="For a million tokens, or a day. On a true-up, the effective rate.")
    amount = Exact()
    daily = serializers.DictField(child=serializers.CharField(), help_text="The quantity by day.")
    is_adjustment = serializers.BooleanField()
    corrects = serializers.CharField(help_text="The number of the statement that an adjustment corrects.")
    explanation = serializers.CharField()


class StatementSerializer(serializers.Serializer):
    tenant = serializers.CharField(source="tenant.slug")
    name = serializers.CharField(source="tenant_name")
    month = serializers.CharField(source="month.name")
    number = serializers.CharField(help_text="Empty until it is issued.")
    currency = serializers.CharField()
    total = Exact()


class ReconciliationStepSerializer(serializers.Serializer):
    label: Any = serializers.CharField()
    amount = Exact()


class FullStatementSerializer(StatementSerializer):
    issued_at = serializers.DateTimeField(source="month.issued_at", allow_null=True)
    showback = serializers.BooleanField(source="month.showback")
    reference = serializers.CharField()
    budget = Exact(allow_null=True)
    lines = LineSerializer(source="rows", many=True)
    reconciliation = serializers.SerializerMethodField(help_text="From the use at rates to the total.")

    @extend_schema_field(ReconciliationStepSerializer(many=True))
    def get_reconciliation(self, statement: Any) -> Any:
        return ReconciliationStepSerializer(self.context["steps"], many=True).data


class MonthTotalsSerializer(serializers.Serializer):
    month = serializers.CharField(source="month.name")
    state = serializers.ChoiceField(MonthState.choices, source="month.state")
    showback = serializers.BooleanField(source="month.showback")
    currency = serializers.CharField(source="month.currency")
    pool_cost = Exact(allow_null=True)
    charged = Exact(allow_null=True, help_text="The sum of the statements.")
    unallocated = Exact(allow_null=True)


class PoolLineSerializer(serializers.Serializer):
    pool = serializers.CharField()
    kind = serializers.ChoiceField(PoolLineKind.choices)
    name = serializers.CharField()
    category = serializers.CharField()
    for_month = serializers.DateField(help_text="Its first day. An earlier month marks a correction.")
    amount = Exact()


class BookSerializer(MonthTotalsSerializer):
    statements = StatementSerializer(many=True)
    pool_lines = PoolLineSerializer(many=True)


class PoolResultSerializer(serializers.Serializer):
    pool = serializers.CharField(source="slug")
    methods = serializers.ListField(child=serializers.CharField())
    recurring = Exact()
    one_time = Exact()
    charged = Exact()
    unallocated = Exact()
    idle_spread = Exact(help_text="The part of `charged` that is idle capacity.")
    break_even = serializers.ListField(child=Exact(), allow_null=True, help_text="Input, cached input and output.")


class OutlookSerializer(serializers.Serializer):
    pool_cost = Exact()
    charged = Exact()
    unallocated = Exact()
    by_tenant = serializers.DictField(child=Exact())


class MonthAnalysisSerializer(serializers.Serializer):
    warnings = serializers.ListField(child=serializers.CharField())
    pools = PoolResultSerializer(many=True)
    by_cost_centre = serializers.DictField(child=Exact())
    by_model = serializers.DictField(child=Exact())
    by_pool = serializers.DictField(child=Exact())
    forecast = OutlookSerializer(allow_null=True, help_text="For the running month.")
