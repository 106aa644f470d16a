from django.urls import path

from apps.recovery import api, views

# nginx logs no path under setup/.
urlpatterns = [path("setup/release/<str:secret>/", views.Release.as_view(), name="restore")]
api_patterns = [path("restore/", api.Restore.as_view(), name="restore")]
