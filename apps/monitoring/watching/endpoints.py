"""Whether every endpoint answers."""

from django.utils import timezone

from apps.catalog.models import Endpoint
from apps.monitoring import episodes
from apps.monitoring.detectors.finding import Finding, when
from apps.monitoring.episodes import Sighting
from apps.monitoring.models import AlertKind
from tenancy_gateway.snapshot import EndpointState

_ADVICE = "Calls go to the pool's other endpoints, if it has any. It is checked, and serves again, when it is back."


def watch() -> None:
    sightings = []
    for endpoint in Endpoint.objects.filter(state=EndpointState.DOWN).select_related("pool"):
        evidence = [("What was seen", endpoint.state_reason), ("Down since", when(endpoint.state_since))]
        finding = Finding(f"The endpoint {endpoint.url} is down", _ADVICE, evidence)
        sightings.append(Sighting(f"endpoint {endpoint.pk}", finding, pool=endpoint.pool))
    episodes.update(AlertKind.ENDPOINT, sightings, timezone.now())
