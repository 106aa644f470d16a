import json

import pytest

from tenancy_gateway import routes, vault_paths
from tenancy_gateway.snapshot import Derivation, Probe, SaltRef
from tests.gateway.rig import BODIES, CHAT, MODEL, error_code
from tests.gateway.upstream import ANSWER, DONE, token
from tests.support.waiting import eventually


def test_no_spelling_lets_a_caller_set_or_remove_the_salt(gateway, tenant, upstream):
    attempts = [
        '"cache_salt": "mine"',
        '"cache_salt": null',
        '"cache_salt": ["mine"]',
        '"cache_salt": "mine", "cache_salt": null',
        '"cache\\u005fsalt": "mine"',
        '"Cache-Salt": "mine"',
        '"cacheSalt ": "mine"',
        '"extra_body": {"cache_salt": "mine"}',
    ]
    for attempt in attempts:
        raw = f"{json.dumps(CHAT)[:-1]}, {attempt}}}"

        response = gateway.request("POST", routes.CHAT, tenant.key, data=raw)

        assert response.ok
        assert upstream.last.asked == CHAT | {"cache_salt": tenant.salt}
        assert upstream.last.raw.count(b"cache_salt") == 1
        assert response.headers["X-Tenancy-Dropped"]
        assert gateway.record(response).sent_salt


def test_an_engine_that_echoes_the_request_does_not_reveal_the_salt(rig, gateway, tenant, upstream):
    def in_a_stream(exchange):
        data = token(exchange.received.raw.decode()) + DONE
        exchange.stream(*(data[start : start + 7] for start in range(0, len(data), 7)))

    echoes = [
        (
            False,
            lambda exchange: exchange.reply(ANSWER | {"echo": exchange.received.body}, 200, {"X-Salt": tenant.salt}),
        ),
        (False, lambda exchange: exchange.reply({"error": {"message": str(exchange.received.body)}}, 400)),
        (True, in_a_stream),
    ]
    for stream, upstream.respond in echoes:
        response = gateway.chat(tenant.key, stream=stream)
        assert "[hidden]" in response.text
        assert tenant.salt not in response.text + str(response.headers)


def test_without_a_salt_there_is_no_request(rig, gateway, tenant, upstream):
    rig.write_secret(vault_paths.salt_path(f"{tenant.slug}-bad"), vault_paths.SALT_FIELD, "has/slash")
    # The tenant's former salt is still in Vault, and must not stand in for another scope's.
    for reference in (SaltRef("not-in-vault", 1), SaltRef(f"{tenant.slug}-bad", 1), None):
        rig.change_tenant(tenant, salt=reference)
        rig.apply(secrets_too=False)
        eventually(lambda: all(bool(lease.problem) == bool(rig.tenants[tenant.slug].salt) for lease in rig.leases()))

        assert error_code(gateway.chat(tenant.key)) == (503, "salt_unavailable")

    assert upstream.received == []
    assert not any(lease.salts for lease in rig.leases())


def test_the_old_salt_serves_until_the_new_one_is_held(rig, gateway, tenant, upstream):
    rig.change_tenant(tenant, salt=SaltRef(tenant.slug, 2))
    rig.apply(secrets_too=False)
    assert gateway.record(gateway.chat(tenant.key)).salt_version == 1
    assert {lease.salts[tenant.slug] for lease in rig.leases()} == {1}

    new_salt, _ = rig.write_salt(tenant.slug)
    rig.apply()

    assert gateway.record(gateway.chat(tenant.key)).salt_version == 2
    assert upstream.salts == [tenant.salt, new_salt]


def test_each_key_can_have_its_own_cache_on_every_replica(rig, pool, upstream):
    tenant = rig.add_tenant(pool, Derivation.PER_KEY)
    other_key = rig.add_key(tenant.slug)
    rig.apply()

    for key in (tenant.key, other_key):
        for replica in rig.replicas:
            replica.chat(key)

    first, first_again, other, other_again = upstream.salts
    assert (first, other) == (first_again, other_again)
    assert len({first, other, tenant.salt}) == 3


def test_each_end_user_can_have_its_own_cache_and_an_unnamed_one_shares_none(rig, gateway, pool, upstream):
    tenant = rig.add_tenant(pool, Derivation.PER_USER)
    partner = rig.add_tenant(pool)
    rig.change_tenant(partner, salt=rig.tenants[tenant.slug].salt)
    probe_key = rig.add_key(tenant.slug, probe=Probe(pool, (MODEL,)))
    rig.apply()

    def salt_of(key, path=routes.CHAT, **fields):
        assert gateway.post(path, key, BODIES[path] | fields).ok
        return upstream.salts[-1]

    ada = salt_of(tenant.key, user="ada")
    assert salt_of(tenant.key, routes.MESSAGES, metadata={"user_id": "ada"}) == ada
    assert salt_of(tenant.key, routes.RESPONSES, safety_identifier="ada") == ada
    assert salt_of(probe_key) == salt_of(probe_key)
    others = [salt_of(tenant.key, user="bo"), salt_of(partner.key, user="ada")]
    unnamed = [salt_of(tenant.key), salt_of(tenant.key), salt_of(tenant.key, user="")]
    assert len({tenant.salt, ada, *others, *unnamed}) == 7


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("path", BODIES)
def test_each_route_is_salted_and_counted(rig, gateway, upstream, path, shared):
    tenant = rig.add_tenant(rig.add_pool(upstream.url, shared=shared))
    rig.apply()

    response = gateway.post(f"{path}?cache_salt=mine", tenant.key, BODIES[path] | {"cache_salt": "mine"})

    assert (response.status_code, upstream.salts) == (200, [tenant.salt])
    record = gateway.record(response)
    assert (record.route, record.input_tokens) == (path, 100)
    assert record.output_tokens == (0 if path == routes.EMBEDDINGS else 10)


@pytest.mark.parametrize("path", BODIES)
def test_each_route_fails_closed(rig, gateway, tenant, upstream, path):
    rig.change_tenant(tenant, salt=None)
    rig.apply()

    assert error_code(gateway.post(path, tenant.key, BODIES[path])) == (503, "salt_unavailable")
    assert upstream.received == []
