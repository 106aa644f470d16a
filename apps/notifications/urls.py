from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.notifications import api, views

urlpatterns = [
    path("notifications/", views.NotificationList.as_view(), name="notifications"),
    path("notifications/read/", views.MarkAllRead.as_view(), name="notifications-read"),
    path("notifications/<int:pk>/", views.Open.as_view(), name="notification"),
]

router = SimpleRouter()
router.register("notifications", api.Notifications, basename="notification")
api_patterns = router.urls
