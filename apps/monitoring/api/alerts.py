from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.api import Endpoint
from apps.monitoring import services
from apps.monitoring.models import Alert
from apps.monitoring.views.alerts import AlertFilter


class AlertSerializer(serializers.ModelSerializer):
    state = serializers.CharField()
    tenant = serializers.CharField(source="tenant.slug", allow_null=True)
    pool = serializers.CharField(source="pool.slug", allow_null=True)
    acknowledged_by = serializers.EmailField(source="acknowledged_by.email", allow_null=True)
    evidence = serializers.SerializerMethodField()

    class Meta:
        model = Alert
        fields = [
            *("id", "kind", "state", "tenant", "pool", "title", "advice", "evidence"),
            *("raised_at", "last_seen_at", "ended_at", "acknowledged_at", "acknowledged_by", "note"),
        ]

    def get_evidence(self, alert: Alert) -> dict[str, str]:
        return dict(alert.evidence)


class AcknowledgementSerializer(serializers.Serializer):
    note = serializers.CharField(max_length=2000, allow_blank=True, default="")


class Alerts(Endpoint, viewsets.ReadOnlyModelViewSet):
    serializer_class = AlertSerializer
    filterset_class = AlertFilter

    def get_queryset(self) -> QuerySet[Alert]:
        if self.describing:
            return Alert.objects.none()
        return Alert.objects.visible_to(self.user).select_related("tenant", "pool", "acknowledged_by")

    @extend_schema(request=AcknowledgementSerializer)
    @action(methods=["post"], detail=True)
    def acknowledge(self, request: Request, pk: str) -> Response:
        alert = services.acknowledge(self.user, self.get_object(), **self.parse(AcknowledgementSerializer))
        return Response(AlertSerializer(alert).data)
