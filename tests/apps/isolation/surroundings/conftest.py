import pytest
from rest_framework.test import APIClient

from apps.catalog.boundaries import Boundary
from apps.isolation.surroundings.services import probes
from tests.support.factories import make_pool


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
        monkeypatch.setattr(probes, "is_up", lambda url: up)
        host = APIClient(headers={"Authorization": f"Bearer {probes.issue_token(operator, pool, vantage).token}"})
        seen = seen or {"tenant": "silent", "monitoring": "scraped"}[vantage]
        addresses = host.get("/api/v1/network-probe/").json()["addresses"]
        observations = [{"address": address, "seen": seen, "ips": ["192.0.2.7"]} for address in addresses]
        reply = host.post("/api/v1/network-probe/", {"host": "app-7", "observations": observations})
        assert reply.status_code == 201, reply.json()
        return pool.network_probes.get(pk=reply.json()["id"])

    return send
