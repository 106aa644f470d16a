from datetime import UTC, datetime

import pytest

from tenancy_gateway import routes, vault_paths
from tenancy_gateway.record import Outcome
from tenancy_gateway.snapshot import GrantConfig, Limits, Probe
from tests.gateway.rig import CHAT, MODEL, error_code
from tests.gateway.upstream import recording_upstream, token
from tests.support.waiting import eventually

PAST = datetime(2020, 1, 1, tzinfo=UTC)


def test_a_call_is_salted_answered_and_recorded(gateway, tenant, upstream, pool):
    response = gateway.chat(tenant.key)

    assert response.json()["usage"]["prompt_tokens_details"]["cached_tokens"] == 64
    assert upstream.last.asked == CHAT | {"cache_salt": tenant.salt}
    record = gateway.record(response)
    assert (record.tenant, record.model, record.pool) == (tenant.slug, MODEL, pool)
    assert (record.route, record.status, record.outcome) == (routes.CHAT, 200, Outcome.OK)
    assert (record.input_tokens, record.cached_tokens, record.output_tokens) == (100, 64, 10)
    assert (record.salt_version, record.ttft_ms, record.sent_salt, record.estimated) == (
        1,
        None,
        False,
        False,
    )


def test_an_expired_key_and_a_suspended_tenant_are_refused(rig, gateway, tenant):
    expired = rig.add_key(tenant.slug, expires_at=PAST)
    rig.change_tenant(tenant, suspended=True)
    rig.apply()

    assert error_code(gateway.chat(expired)) == (401, "expired_api_key")
    response = gateway.chat(tenant.key)
    assert error_code(response) == (403, "tenant_suspended")
    record = gateway.record(response)
    assert (record.tenant, record.outcome, record.input_tokens) == (tenant.slug, Outcome.DENIED, 0)


def test_a_revoked_key_is_refused_by_every_replica(rig, tenant):
    kept = rig.add_key(tenant.slug)
    rig.revoke(tenant.key)
    rig.apply()

    for replica in rig.replicas:
        assert error_code(replica.chat(tenant.key)) == (401, "invalid_api_key")
        assert replica.chat(kept).ok


def test_an_emergency_stop_ends_open_streams(rig, gateway, tenant, upstream):
    def respond(exchange):
        exchange.begin_stream()
        exchange.send(token("before"))
        exchange.hold()
        exchange.send(token("after"))

    upstream.respond = respond
    response = gateway.open_stream(tenant.key)
    lines = response.iter_lines()
    assert b"before" in next(lines)
    rig.change_tenant(tenant, suspended=True)
    rig.apply()
    upstream.let_go.set()

    (rest,) = filter(None, lines)
    assert b"tenant_suspended" in rest
    assert gateway.record(response).outcome == Outcome.CUT_OFF


def test_a_closed_route_never_reaches_the_engine(rig, gateway, tenant, pool, upstream):
    rig.change_pool(pool, engine_version="0.26.0")
    rig.apply()

    assert error_code(gateway.post(routes.MESSAGES, tenant.key, CHAT)) == (403, "route_closed")
    assert upstream.received == []


def test_a_probe_key_works_whatever_the_state_and_pins_an_endpoint(rig, gateway, upstream):
    with recording_upstream() as second:
        pool = rig.add_pool(upstream.url, second.url)
        tenant = rig.add_tenant(pool, grants={}, suspended=True, limits=Limits(requests_per_minute=0))
        key = rig.add_key(tenant.slug, probe=Probe(pool, (MODEL,)))
        rig.apply()

        responses = [gateway.chat(key, {"X-Tenancy-Endpoint": index}) for index in "011"]

        assert (upstream.salts, second.salts) == ([tenant.salt], [tenant.salt] * 2)
    assert all(response.ok and gateway.record(response).probe for response in responses)
    assert error_code(gateway.chat(key, {"X-Tenancy-Endpoint": "2"})) == (400, "invalid_endpoint")
    assert error_code(gateway.chat(key, model="other")) == (404, "model_not_found")


def test_an_engines_key_comes_from_vault_and_can_be_replaced(rig, gateway, tenant, pool, upstream):
    rig.change_pool(pool, engine_key_version=1)
    rig.apply(secrets_too=False)
    assert error_code(gateway.chat(tenant.key)) == (503, "engine_key_unavailable")
    eventually(lambda: all(f"no version 1 of engines/{pool}" in lease.problem for lease in rig.leases()))

    for key in ("first-key", "second-key"):
        version = rig.write_secret(vault_paths.engine_key_path(pool), vault_paths.ENGINE_KEY_FIELD, key)
        rig.change_pool(pool, engine_key_version=version)
        rig.apply()
        assert gateway.chat(tenant.key).ok
        assert upstream.last.headers["Authorization"] == f"Bearer {key}"


def test_no_key_a_wrong_key_and_an_ungranted_model_reach_no_engine(rig, gateway, tenant, pool, upstream):
    rig.add_tenant(pool, model="neighbours-adapter")
    rig.change_tenant(tenant, grants={MODEL: GrantConfig(pool), "lapsed": GrantConfig(pool, PAST)})
    rig.apply()

    assert [gateway.chat(key).status_code for key in (None, "sk-wrong")] == [401, 401]
    assert error_code(gateway.chat(tenant.key, model="lapsed")) == (404, "model_not_found")
    real, made_up = (gateway.chat(tenant.key, model=name) for name in ("neighbours-adapter", "made-up"))
    assert real.status_code == made_up.status_code >= 400
    assert upstream.received == []


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"vllm_xargs": {"a": 1}}, "unsupported_field"),
        ({"n": 17}, "invalid_value"),
        ({"messages": [{"role": "user", "content": [{"image_url": "http://cat.invalid"}]}]}, "media_not_inline"),
    ],
)
def test_the_request_rules_apply(gateway, tenant, upstream, fields, code):
    response = gateway.chat(tenant.key, **fields)

    assert error_code(response) == (400, code)
    assert (gateway.record(response).cause, upstream.received) == (code, [])
