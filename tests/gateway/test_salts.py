import gzip
import json

import pytest

from tenancy_gateway import routes
from tests.gateway.rig import CHAT, MODEL, error_code


@pytest.mark.parametrize("shared", [True, False])
def test_every_route_that_takes_a_salt_carries_it(rig, gateway, upstream, shared):
    tenant = rig.add_tenant(rig.add_pool(upstream.url, shared=shared))
    rig.apply()

    for path in routes.SALTED_FROM:
        assert gateway.post(f"{path}?cache_salt=mine", tenant.key, {"model": MODEL}).ok

    assert [each.path for each in upstream.received] == list(routes.SALTED_FROM)
    assert set(upstream.salts) == {tenant.salt}


def test_a_compressed_body_is_refused(gateway, tenant, upstream):
    data = gzip.compress(json.dumps(CHAT).encode())

    response = gateway.request("POST", routes.CHAT, tenant.key, {"Content-Encoding": "gzip"}, data=data)

    assert error_code(response) == (415, "unsupported_encoding")


def test_redis_and_the_replicas_files_hold_no_secret_and_no_prompt(site, own_server, upstream):
    tenant = site.add_tenant(site.add_pool(upstream.url))
    (replica,) = site.start(1)
    response = replica.chat(tenant.key, messages=[{"role": "user", "content": "the merger"}])
    replica.stop()
    own_server.stop()

    files = {path.name: path.read_bytes() for path in site.folder.rglob("*") if path.is_file()}

    # Redis's append-only file has every write that it was sent.
    assert response.headers["X-Request-Id"].encode() in files["appendonly.aof.1.incr.aof"]
    for secret in (tenant.salt, tenant.key, "the merger"):
        assert [name for name, data in files.items() if secret.encode() in data] == []
