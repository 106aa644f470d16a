"""For the monitoring networks, which need no account. nginx keeps others out, and so does this, for other proxies."""

from ipaddress import ip_address
from typing import Any

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseForbidden, JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.decorators import method_decorator
from django.views import View
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from apps.catalog.models import Endpoint
from apps.operations.metrics.collector import Installation
from tenancy_probe.transport import TransportError, fetch

SCRAPE_SECONDS = 8


@method_decorator(login_not_required, name="dispatch")
class Scraped(View):
    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if not _is_monitor(request):
            return HttpResponseForbidden("Only TENANCY_MONITORING_NETWORKS may read this.\n", "text/plain")
        return super().dispatch(request, *args, **kwargs)


class Metrics(Scraped):
    def get(self, request: HttpRequest) -> HttpResponse:
        return HttpResponse(generate_latest(Installation()), CONTENT_TYPE_LATEST)


class Engines(Scraped):
    """Targets for Prometheus's HTTP service discovery."""

    def get(self, request: HttpRequest) -> HttpResponse:
        targets = [
            {
                "targets": [request.get_host()],
                "labels": {
                    "__metrics_path__": reverse("metrics-engine", args=[endpoint.pk]),
                    "instance": endpoint.url,
                    "pool": endpoint.pool.slug,
                },
            }
            for endpoint in Endpoint.objects.select_related("pool")
        ]
        return JsonResponse(targets, safe=False)


class Engine(Scraped):
    """An engine's own metrics, so that monitoring needs no route to the engines."""

    def get(self, request: HttpRequest, pk: int) -> HttpResponse:
        endpoint = get_object_or_404(Endpoint, pk=pk)
        try:
            reply = fetch(f"{endpoint.url}/metrics", api_key=None, seconds=SCRAPE_SECONDS)
        except TransportError as error:
            return HttpResponse(f"The engine cannot be read: {error}\n", "text/plain", status=502)
        if reply.status != 200:
            return HttpResponse(f"The engine answered {reply.status}.\n", "text/plain", status=502)
        return HttpResponse(reply.body, "text/plain; version=0.0.4")


def _is_monitor(request: HttpRequest) -> bool:
    # The last address is the one that the proxy in front of us saw.
    claimed = request.headers.get("X-Forwarded-For", request.META["REMOTE_ADDR"]).rpartition(",")[2]
    try:
        address = ip_address(claimed.strip())
    except ValueError:
        return False
    return any(address in network for network in settings.MONITORING_NETWORKS)
