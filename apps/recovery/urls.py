from django.urls import path

from apps.recovery import api, views

urlpatterns = [path("restore/", views.ConfirmKeys.as_view(), name="restore")]
api_patterns = [path("restore/", api.Restore.as_view(), name="restore")]
