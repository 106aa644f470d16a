from importlib import import_module

from django.urls import URLPattern, URLResolver, include, path
from drf_spectacular.views import SpectacularSwaggerSplitView

from apps.common.api import not_found
from apps.common.schema import SchemaView

# Each has a `urls` module with its pages in `urlpatterns` and its part of the API in `api_patterns`.
_APPS = (
    "audit",
    "accounts",
    "notifications",
    "jobs",
    "catalog",
    "tenants",
    "usage",
    "gateways",
    "isolation",
    "approvals",
    "lifecycle",
    "monitoring",
    "chargeback",
    "imports",
    "compliance",
    "portal",
    "recovery",
    "litellm",
    "demo",
)
_modules = [import_module(f"apps.{app}.urls") for app in _APPS]

_api = [
    *(pattern for module in _modules for pattern in getattr(module, "api_patterns", [])),
    path("schema/", SchemaView.as_view(), name="schema"),
    path("docs/", SpectacularSwaggerSplitView.as_view(url_name="api:schema"), name="docs"),
]

urlpatterns: list[URLPattern | URLResolver] = [
    *(pattern for module in _modules for pattern in module.urlpatterns),
    path("api/v1/", include((_api, "api"))),
]

handler404 = not_found
