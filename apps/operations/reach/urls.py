from django.urls import path

from apps.operations.reach import api, views

urlpatterns = [path("reach/", views.WhoCouldReach.as_view(), name="reach")]
api_patterns = [path("reach/", api.WhoCouldReach.as_view(), name="reach")]
