from pathlib import Path

import pytest

from tenancy_admin.stack.exposure import Exposure
from tenancy_admin.stack.folder import DataFolder
from tenancy_admin.stack.installation import Installation
from tenancy_admin.stack.plan import PORTS, Plan

TLS = {"tls_certificate": "certificate.pem", "tls_key": "key.pem"}


@pytest.mark.parametrize(
    ("flags", "portal", "gateway"),
    [
        ({}, "http://127.0.0.1:8000", "http://127.0.0.1:8001/v1"),
        ({"listen": "::1", "port": "9000"}, "http://[::1]:9000", "http://[::1]:9001/v1"),
        ({"listen": "192.0.2.1", **TLS}, "https://192.0.2.1:8000", "https://192.0.2.1:8001/v1"),
        ({"portal_url": "https://a.test/", **TLS}, "https://a.test", "https://a.test:8001/v1"),
        ({"gateway_url": "https://b.test/v1/"}, "http://127.0.0.1:8000", "https://b.test/v1"),
    ],
)
def test_public_urls_follow_from_the_flags(flags, portal, gateway):
    exposure = Exposure.resolve(**flags)
    assert (exposure.portal_url, exposure.gateway_url) == (portal, gateway)


def test_a_flag_beats_its_variable(monkeypatch):
    monkeypatch.setenv("TENANCY_PORT", "9000")
    assert (Exposure.resolve().port, Exposure.resolve(port="9100").port) == (9000, 9100)


def test_listening_widely_opens_only_the_portal_and_the_tenants_endpoint(tmp_path):
    installation = Installation(demo=False)
    installation.choose_ports(PORTS, reserved=())
    exposure = Exposure.resolve(listen="0.0.0.0", portal_url="https://a.test:8000", **TLS)

    plan = Plan(DataFolder(tmp_path), installation, exposure, Path("programs"))

    layout = plan.proxy("").layout
    assert (layout.portal_listen, layout.gateway_listen) == ("0.0.0.0:8000", "0.0.0.0:8001")
    private = [layout.internal_listen, *layout.portals, *layout.gateways, *(one.url for one in plan.stores())]
    assert all("127.0.0.1:" in address for address in private)
    assert not [service for service in plan.application() if "0.0.0.0" in service.command.arguments]
