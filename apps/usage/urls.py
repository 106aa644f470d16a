from django.urls import path

from apps.usage.api import costs as costs_api
from apps.usage.api import fleet as fleet_api
from apps.usage.api import retention as retention_api
from apps.usage.api import tenant as tenant_api
from apps.usage.views import costs, fleet, retention, tenant

urlpatterns = [
    path("tenants/<slug:slug>/usage/", tenant.TenantUsage.as_view(), name="tenant-usage"),
    path("usage/", fleet.FleetUsage.as_view(), name="fleet-usage"),
    path("usage/retention/", retention.RetentionPage.as_view(), name="retention"),
    path("usage/retention/change/", retention.ChangeRetention.as_view(), name="retention-change"),
    path("usage/retention/rebuild/", retention.Rebuild.as_view(), name="usage-rebuild"),
    path("costs/", costs.Costs.as_view(), name="costs"),
]

api_patterns = [
    path("tenants/<slug:slug>/usage/", tenant_api.TenantUsage.as_view(), name="tenant-usage"),
    path("tenants/<slug:slug>/usage/dashboard/", tenant_api.TenantDashboard.as_view(), name="tenant-dashboard"),
    path("usage/series/", fleet_api.FleetSeries.as_view(), name="fleet-series"),
    path("usage/tenants/", fleet_api.FleetTenants.as_view(), name="fleet-tenants"),
    path("usage/retention/", retention_api.Retention.as_view(), name="retention"),
    path("usage/rebuild/", retention_api.Rebuild.as_view(), name="usage-rebuild"),
    path("costs/", costs_api.Costs.as_view(), name="costs"),
]
