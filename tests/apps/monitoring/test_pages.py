from datetime import timedelta

import pytest

from apps.monitoring.engines import store
from apps.usage.services import ingest
from tests.apps.monitoring.readings import MINUTE, engine_works
from tests.apps.usage.records import NOON, record
from tests.support.factories import make_tenant

pytestmark = pytest.mark.usefixtures("replica")


def test_a_pool_that_was_never_read_is_unknown_and_not_idle(pool, operator, api_for, client_for):
    (load,) = api_for(operator).get("/api/v1/load/").json()

    assert [load[name] for name in ("running", "kv_use", "engine_tokens", "unexplained_tokens")] == [None] * 4
    assert "Nothing in this period" in client_for(operator).get("/load/shared/").text


def test_a_retired_pool_is_not_listed(pool, now, operator, api_for, client_for):
    pool.retired_at = now
    pool.save()

    assert api_for(operator).get("/api/v1/load/").json() == client_for(operator).get("/load/").context["loads"] == []


def test_load_and_unlogged_work_show_on_the_pages_and_in_the_api(endpoint, operator, api_for, client_for):
    engine_works(endpoint, NOON, [90_000] + [0] * 29, running=2, waiting=1, kv_use=0.4)
    ingest([record()])

    load = api_for(operator).get("/api/v1/load/shared/?period=7d").json()

    assert [load[name] for name in ("running", "waiting", "kv_use", "unexplained_tokens")] == [2, 1, 0.4, 89_000]
    assert [(hour["engine_tokens"], hour["logged_tokens"]) for hour in load["hours"]] == [(90_000, 1000)]
    for url in "/load/", "/load/shared/":
        assert "89,000" in client_for(operator).get(url).text


def test_an_endpoint_that_cannot_be_read_says_why_and_shows_no_stale_load(endpoint, now, operator, client_for):
    engine_works(endpoint, now - 2 * MINUTE, [0], running=7777)
    store(endpoint, now, "It is down.")

    page = client_for(operator).get("/load/shared/").text

    assert "It is down." in page
    assert "<dd>7,777</dd>" not in page


def test_the_api_says_how_each_feed_is(pool, operator, api_for):
    (feed,) = api_for(operator).get("/api/v1/log-feeds/").json()

    assert [feed[name] for name in ("gateway", "state", "lag_seconds", "replicas")] == ["builtin", "idle", 0, 1]


def test_crowding_is_worded_as_a_coincidence(tenant, operator, client_for, api_for):
    make_tenant("beta")
    hours = [NOON - timedelta(hours=ago) for ago in range(1, 6)]
    ingest(record(time=hour, tenant=slug) for hour in hours for slug in ("alpha", "beta") for _ in range(10))
    ingest([*(record(ttft_ms=900) for _ in range(10)), *(record(tenant="beta") for _ in range(90))])

    for url in "/load/", "/load/shared/":
        page = client_for(operator).get(url).text
        assert "<strong>Beta</strong> did 90% of the work of Shared, against 50% otherwise" in page
        assert "not proof" in page
    (found,) = api_for(operator).get("/api/v1/load/shared/").json()["crowding"]
    assert (found["slowed"], found["busier"]) == ("alpha", "beta")
