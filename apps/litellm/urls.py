from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.litellm import api, views

urlpatterns = [
    path("gateway/new/", views.Register.as_view(), name="litellm-register"),
    path("gateway/<slug:name>/", views.Detail.as_view(), name="litellm"),
    path("gateway/<slug:name>/edit/", views.Edit.as_view(), name="litellm-edit"),
    path("gateway/<slug:name>/proxies/", views.SetProxies.as_view(), name="litellm-proxies"),
    path("gateway/<slug:name>/preview/", views.Preview.as_view(), name="litellm-preview"),
    path("gateway/<slug:name>/push/", views.Push.as_view(), name="litellm-push"),
    path("gateway/<slug:name>/unregister/", views.Unregister.as_view(), name="litellm-unregister"),
    path("gateway/<slug:name>/import/", views.ImportTeams.as_view(), name="litellm-adopt"),
]

router = SimpleRouter(use_regex_path=False)
router.register("gateways", api.Gateways, basename="litellm")
api_patterns = [*router.urls, path("gateways/<slug:name>/import/", api.ImportTeams.as_view(), name="litellm-adopt")]
