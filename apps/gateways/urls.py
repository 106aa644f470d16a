from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.gateways import api, litellm_api
from apps.gateways.views import gateway, keys, litellm

urlpatterns = [
    path("gateway/", gateway.GatewayPage.as_view(), name="gateway"),
    path("gateway/new/", litellm.Register.as_view(), name="litellm-register"),
    path("gateway/<slug:name>/", litellm.Detail.as_view(), name="litellm"),
    path("gateway/<slug:name>/edit/", litellm.Edit.as_view(), name="litellm-edit"),
    path("gateway/<slug:name>/proxies/", litellm.SetProxies.as_view(), name="litellm-proxies"),
    path("gateway/<slug:name>/preview/", litellm.Preview.as_view(), name="litellm-preview"),
    path("gateway/<slug:name>/push/", litellm.Push.as_view(), name="litellm-push"),
    path("gateway/<slug:name>/unregister/", litellm.Unregister.as_view(), name="litellm-unregister"),
    path("tenants/<slug:slug>/keys/", keys.KeyList.as_view(), name="tenant-keys"),
    path("tenants/<slug:slug>/keys/new/", keys.CreateKey.as_view(), name="key-create"),
    path("tenants/<slug:slug>/keys/<slug:key>/rotate/", keys.RotateKey.as_view(), name="key-rotate"),
    path("tenants/<slug:slug>/keys/<slug:key>/revoke/", keys.RevokeKey.as_view(), name="key-revoke"),
]

router = SimpleRouter(use_regex_path=False)
router.register("tenants/<slug:slug>/keys", api.Keys, basename="key")
router.register("gateways", litellm_api.Gateways, basename="litellm")
api_patterns = [*router.urls, path("gateway/", api.GatewayState.as_view(), name="gateway")]
