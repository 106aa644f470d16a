from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.operations.api import tenants as tenants_api
from apps.operations.evidence import urls as evidence
from apps.operations.reach import urls as reach
from apps.operations.register import urls as register
from apps.operations.releases import urls as releases
from apps.operations.views import home, tenants

urlpatterns = [
    *reach.urlpatterns,
    *register.urlpatterns,
    *releases.urlpatterns,
    *evidence.urlpatterns,
    path("", home.Home.as_view(), name="home"),
    path("tenants/", tenants.TenantList.as_view(), name="tenants"),
    path("tenants/<slug:slug>/", tenants.Overview.as_view(), name="tenant"),
    path("tenants/<slug:slug>/isolation/", tenants.Isolation.as_view(), name="tenant-isolation"),
]

router = SimpleRouter()
router.register("tenants", tenants_api.Tenants, basename="tenant")
api_patterns = [
    *router.urls,
    *reach.api_patterns,
    *register.api_patterns,
    *releases.api_patterns,
    *evidence.api_patterns,
    path("tenants/<slug:slug>/salts/", tenants_api.SaltVersions.as_view(), name="salts"),
]
