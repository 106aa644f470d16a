from django.urls import path

from apps.approvals.adoption import api, views

urlpatterns = [path("gateway/<slug:name>/import/", views.ImportTeams.as_view(), name="litellm-adopt")]
api_patterns = [path("gateways/<slug:name>/import/", api.ImportTeams.as_view(), name="litellm-adopt")]
