from django.urls import path

from apps.usage import api
from apps.usage.views.costs import Costs
from apps.usage.views.tenant import TenantUsage

urlpatterns = [
    path("tenants/<slug:slug>/usage/", TenantUsage.as_view(), name="tenant-usage"),
    path("costs/", Costs.as_view(), name="costs"),
]

api_patterns = [
    path("tenants/<slug:slug>/usage/", api.TenantUsage.as_view(), name="tenant-usage"),
    path("costs/", api.Costs.as_view(), name="costs"),
]
