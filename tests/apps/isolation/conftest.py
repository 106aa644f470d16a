import pytest
from rest_framework.test import APIClient

from apps.catalog.boundaries import Boundary
from apps.isolation.models import Depth
from apps.isolation.services import network_probes
from apps.isolation.services.runs import run_checks
from tests.support.engines import RunningEngine
from tests.support.factories import make_pool
from tests.support.taps import tapped


class Site:
    """A platform whose engine has a tap before it, with tenants that went live unchecked."""

    def __init__(self, platform, tap):
        self.platform, self.tap, self.pool = platform, tap, platform.pool
        self.add = platform.add_tenant

    def tap_the_front(self):
        front = self.platform.cleanup.enter_context(tapped(self.platform.gateway.url))
        self.platform.settings.INTERNAL_GATEWAY_URL = f"{front.url}/v1"
        return front

    def run(self, pool=None, depth=Depth.GATE, on_request=True):
        return run_checks(pool or self.pool, "Test", depth, on_request=on_request)


@pytest.fixture
def site(make_platform, quick_engine):
    with tapped(quick_engine.url) as tap:
        yield Site(make_platform(engine=RunningEngine(tap.url, quick_engine.model)), tap)


@pytest.fixture
def pool(db):
    return make_pool()


@pytest.fixture
def slice_pool(db):
    return make_pool("slice", boundary=Boundary.MIG_SLICE)


@pytest.fixture
def upload(operator, monkeypatch):
    """Uploads, as the command would, what another host is said to have seen. Nothing is connected to."""

    def send(pool, vantage="tenant", seen=None, *, up=True):
        monkeypatch.setattr(network_probes, "is_up", lambda url: up)
        host = APIClient(
            headers={"Authorization": f"Bearer {network_probes.issue_token(operator, pool, vantage).token}"}
        )
        seen = seen or {"tenant": "silent", "monitoring": "scraped"}[vantage]
        addresses = host.get("/api/v1/network-probe/").json()["addresses"]
        observations = [{"address": address, "seen": seen, "ips": ["192.0.2.7"]} for address in addresses]
        reply = host.post("/api/v1/network-probe/", {"host": "app-7", "observations": observations})
        assert reply.status_code == 201, reply.json()
        return pool.network_probes.get(pk=reply.json()["id"])

    return send
