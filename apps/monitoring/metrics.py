"""The installation's own Prometheus metrics and health."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from ipaddress import ip_address
from typing import Any

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.db.models import Count, Min, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseForbidden, JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils import timezone
from django.utils.decorators import method_decorator
from django.views import View
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from apps.audit.actions import Action
from apps.audit.models import Entry
from apps.catalog.models import Endpoint
from apps.common.errors import Unavailable
from apps.common.redis import redis
from apps.forwarding.services import oldest_waiting
from apps.gateways.selectors import gateway_status, gateways_in_use
from apps.isolation.proofs import proofs
from apps.jobs.models import UNFINISHED, Job, JobState
from apps.jobs.pulse import PULSE
from apps.monitoring.feed import feeds
from apps.monitoring.models import Alert, AlertKind
from apps.salts.selectors import deadlines, salts_in_use
from apps.tenants.models import ShownState, Tenant
from tenancy_probe.transport import TransportError, fetch
from tenancy_probe.verdict import Verdict

# They are read at each scrape, so any portal replica gives the same.


class InstallationCollector(Collector):
    def collect(self) -> Iterable[Metric]:
        for part in (_tenants, _gateways, _proofs, _logs, _jobs):
            yield from part()


def _tenants() -> Iterator[Metric]:
    states = _counts(Tenant.objects.with_shown_state(), "shown_state", ShownState)
    yield _gauge("tenants", "Tenants in each state.", "state", states)
    overdue = sum(deadline < timezone.now() for deadline in deadlines(salts_in_use()).values())
    yield _single("salts_overdue", "Salts that are older than their tenants' data class allows.", overdue)
    waiting = _counts(Alert.objects.waiting(), "kind", AlertKind)
    yield _gauge("alerts_waiting", "Alerts that nobody has acknowledged.", "kind", waiting)


def _gateways() -> Iterator[Metric]:
    found = {name: gateway_status(name) for name in gateways_in_use()}
    replicas = {name: len(status.replicas) for name, status in found.items()}
    yield _gauge("gateway_replicas", "Replicas that hold a lease.", "gateway", replicas)
    applied = {name: status.applied for name, status in found.items()}
    yield _gauge("gateway_applied", "1 if every replica serves the wanted config and salts.", "gateway", applied)
    repairs = _counts(Entry.objects.filter(action=Action.DRIFT_REPAIRED), "target_id", found)
    yield _gauge("gateway_drift_repairs", "How often its config was found altered and put back.", "gateway", repairs)


def _proofs() -> Iterator[Metric]:
    found = {proof.pool.slug: proof for proof in proofs() if proof.grants}
    stale = {slug: bool(proof.why_stale) for slug, proof in found.items()}
    yield _gauge("proof_stale", "1 if the proof is too old, or what it measured has changed.", "pool", stale)
    failed = {slug: proof.grants[Verdict.FAIL] for slug, proof in found.items()}
    yield _gauge("proof_failed_grants", "Grants whose latest check failed.", "pool", failed)


def _logs() -> Iterator[Metric]:
    lags = {feed.gateway: feed.lag.total_seconds() for feed in feeds()}
    yield _gauge("log_lag_seconds", "For how long calls have been missing from the database.", "gateway", lags)
    waits = {str(log): _age(since) for log, since in oldest_waiting().items()}
    yield _gauge("forwarding_lag_seconds", "The age of the oldest line that the collector lacks.", "log", waits)


def _jobs() -> Iterator[Metric]:
    yield _gauge("jobs", "Jobs in each state.", "state", _counts(Job.objects.all(), "state", JobState))
    oldest = Job.objects.filter(state__in=UNFINISHED).aggregate(since=Min("created_at"))["since"]
    yield _single("oldest_job_seconds", "The age of the oldest job that has not finished.", _age(oldest))
    try:
        with redis() as client:
            running = bool(client.exists(PULSE))
    except Unavailable:
        running = False
    yield _single("jobs_running", "1 if Redis, beat and a worker have all worked in the last minute.", running)


def _counts(rows: QuerySet, field: str, expected: Iterable[str]) -> dict[str, int]:
    """With zeros, so that a series does not come and go."""
    counted = dict(rows.order_by().values_list(field).annotate(Count("pk")))
    return {str(value): counted.get(value, 0) for value in expected}


def _age(since: datetime | None) -> float:
    return (timezone.now() - since).total_seconds() if since else 0


def _single(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"tenancy_{name}", meaning, value)


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"tenancy_{name}", meaning, labels=[label])
    for labelled, value in values.items():
        family.add_metric([labelled], value)
    return family


# For the monitoring networks, which need no account. nginx keeps others out, and so does this, for other proxies.


SCRAPE_SECONDS = 8


@method_decorator(login_not_required, name="dispatch")
class Scraped(View):
    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if not _is_monitor(request):
            return HttpResponseForbidden("Only TENANCY_MONITORING_NETWORKS may read this.\n", "text/plain")
        return super().dispatch(request, *args, **kwargs)


class Metrics(Scraped):
    def get(self, request: HttpRequest) -> HttpResponse:
        return HttpResponse(generate_latest(InstallationCollector()), CONTENT_TYPE_LATEST)


class EngineTargets(Scraped):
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


class EngineMetrics(Scraped):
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
