from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.common.api import Endpoint
from apps.notifications.models import Notification
from apps.notifications.services import mark_read
from apps.notifications.views import NotificationFilter


class NotificationSerializer(serializers.ModelSerializer):
    class Meta:
        model = Notification
        fields = ["id", "subject", "body", "link", "created_at", "read_at"]


class Notifications(Endpoint, viewsets.ReadOnlyModelViewSet):
    """The caller's own notifications."""

    queryset = Notification.objects.none()
    serializer_class = NotificationSerializer
    filterset_class = NotificationFilter

    def get_queryset(self) -> QuerySet[Notification]:
        return Notification.objects.filter(user=self.user.pk)

    @extend_schema(request=None, responses={204: None})
    @action(methods=["post"], detail=True)
    def read(self, request: Request, pk: str) -> Response:
        mark_read(self.user, Notification.objects.filter(pk=self.get_object().pk))
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(request=None, responses={204: None})
    @action(methods=["post"], detail=False, url_path="read-all")
    def read_all(self, request: Request) -> Response:
        mark_read(self.user, Notification.objects.all())
        return Response(status=status.HTTP_204_NO_CONTENT)
