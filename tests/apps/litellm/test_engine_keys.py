"""A shared pool behind LiteLLM is open only while its engines refuse a proxy that has no plug-in."""

import pytest
from django.core.exceptions import ValidationError
from django.urls import reverse

from apps.catalog.boundaries import Boundary
from apps.catalog.models import Endpoint, Pool
from apps.catalog.services import register_pool, set_endpoints
from apps.gateways.snapshots import wanted_snapshot
from apps.litellm.sync import wanted_state
from tests.support.factories import make_litellm, make_pool, make_tenant


def test_a_key_that_the_engine_does_not_ask_for_counts_for_nothing(operator, quick_engine, use_vault, vault):
    use_vault(vault)
    values = {"boundary": Boundary.SHARED_PROCESS, "urls": [quick_engine.url], "gateway": make_litellm()}

    pool = register_pool(operator, name="Shared", api_key="never-checked", **values)

    assert (pool.readiness, pool.findings[0].code) == ("not permitted", "no_engine_key")


def test_an_engine_with_no_key_cannot_join_a_pool(operator, quick_engine):
    with pytest.raises(ValidationError, match="answers without an API key"):
        set_endpoints(operator, make_pool(gateway=make_litellm()), urls=[quick_engine.url])


@pytest.mark.parametrize(
    ("boundary", "embedded", "key_version", "closed"),
    [
        (Boundary.SHARED_PROCESS, False, None, True),
        (Boundary.SHARED_PROCESS, False, 1, False),
        (Boundary.SHARED_PROCESS, True, None, False),
        (Boundary.OWN_PROCESS, False, None, False),
    ],
)
def test_a_pool_from_an_earlier_release_closes_in_the_plugin_and_in_litellm(
    client_for, operator, redis_client, boundary, embedded, key_version, closed
):
    edge = make_litellm(embedded=embedded)
    make_tenant(pool=make_pool(boundary=boundary, gateway=edge))
    endpoint = Endpoint.objects.get()
    del endpoint.facts["needs_key"]
    endpoint.save()
    Pool.objects.update(engine_key_version=key_version)

    assert wanted_snapshot("edge").pools["shared"].unguarded == closed
    assert wanted_state(edge).teams["tenancy-alpha"].models == (() if closed else ("smol",))
    assert ("is closed to tenants" in client_for(operator).get(reverse("litellm", args=["edge"])).text) == closed
