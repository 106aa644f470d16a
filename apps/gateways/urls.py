from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.gateways import api
from apps.gateways.views import gateway, keys

urlpatterns = [
    path("gateway/", gateway.GatewayPage.as_view(), name="gateway"),
    path("tenants/<slug:slug>/keys/", keys.KeyList.as_view(), name="tenant-keys"),
    path("tenants/<slug:slug>/keys/new/", keys.CreateKey.as_view(), name="key-create"),
    path("tenants/<slug:slug>/keys/<slug:key>/rotate/", keys.RotateKey.as_view(), name="key-rotate"),
    path("tenants/<slug:slug>/keys/<slug:key>/revoke/", keys.RevokeKey.as_view(), name="key-revoke"),
]

router = SimpleRouter(use_regex_path=False)
router.register("tenants/<slug:slug>/keys", api.Keys, basename="key")
api_patterns = [*router.urls, path("gateway/", api.GatewayState.as_view(), name="gateway")]
