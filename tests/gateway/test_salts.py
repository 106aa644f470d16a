import gzip
import json

import pytest

from tenancy_gateway import routes, vault_paths
from tenancy_gateway.snapshot import Derivation, Probe, SaltRef
from tests.gateway.rig import CHAT, MODEL, error_code, eventually
from tests.gateway.upstream import DONE, token


@pytest.mark.parametrize("shared", [True, False])
def test_every_route_that_takes_a_salt_carries_it(rig, gateway, upstream, shared):
    tenant = rig.add_tenant(rig.add_pool(upstream.url, shared=shared))
    rig.apply()

    for path in routes.SALTED_FROM:
        assert gateway.post(f"{path}?cache_salt=mine", tenant.key, {"model": MODEL}).ok

    assert [each.path for each in upstream.received] == list(routes.SALTED_FROM)
    assert set(upstream.salts) == {tenant.salt}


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
        assert upstream.last.body == CHAT | {"cache_salt": tenant.salt}
        assert upstream.last.raw.count(b"cache_salt") == 1
        assert response.headers["X-Tenancy-Dropped"]
        assert gateway.record(response).sent_salt


def test_a_compressed_body_is_refused(gateway, tenant, upstream):
    data = gzip.compress(json.dumps(CHAT).encode())

    response = gateway.request("POST", routes.CHAT, tenant.key, {"Content-Encoding": "gzip"}, data=data)

    assert error_code(response) == (415, "unsupported_encoding")


def test_an_engine_that_echoes_the_request_does_not_reveal_the_salt(rig, gateway, tenant, upstream):
    def in_a_stream(exchange):
        data = token(exchange.received.raw.decode()) + DONE
        exchange.stream(*(data[start : start + 7] for start in range(0, len(data), 7)))

    echoes = [
        (
            False,
            lambda exchange: exchange.reply({"echo": exchange.received.body}, 200, {"X-Salt": tenant.salt}),
        ),
        (False, lambda exchange: exchange.reply({"error": {"message": str(exchange.received.body)}}, 400)),
        (True, in_a_stream),
    ]
    for stream, upstream.respond in echoes:
        response = gateway.chat(tenant.key, stream=stream)
        assert "[hidden]" in response.text
        assert tenant.salt not in response.text + str(response.headers)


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


def test_without_a_salt_there_is_no_request(rig, gateway, tenant, upstream):
    rig.write_secret(vault_paths.salt_path(f"{tenant.slug}-bad"), vault_paths.SALT_FIELD, "has/slash")
    # The tenant's former salt is still in Vault, and must not stand in for another scope's.
    for reference in (SaltRef("not-in-vault", 1), SaltRef(f"{tenant.slug}-bad", 1), None):
        rig.change_tenant(tenant, salt=reference)
        rig.apply(secrets_too=False)
        eventually(lambda: all(bool(lease.problem) == bool(rig.tenants[tenant.slug].salt) for lease in rig.leases()))

        assert error_code(gateway.chat(tenant.key)) == (503, "salt_unavailable")

    assert upstream.received == []
    assert [lease.salts for lease in rig.leases()] == [{}, {}]


def test_the_old_salt_serves_until_the_new_one_is_held(rig, gateway, tenant, upstream):
    rig.change_tenant(tenant, salt=SaltRef(tenant.slug, 2))
    rig.apply(secrets_too=False)
    assert gateway.record(gateway.chat(tenant.key)).salt_version == 1
    assert [lease.salts for lease in rig.leases()] == [{tenant.slug: 1}] * 2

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
        assert gateway.post(path, key, CHAT | fields).ok
        return upstream.salts[-1]

    ada = salt_of(tenant.key, user="ada")
    assert salt_of(tenant.key, routes.MESSAGES, metadata={"user_id": "ada"}) == ada
    assert salt_of(tenant.key, routes.RESPONSES, safety_identifier="ada") == ada
    assert salt_of(probe_key) == salt_of(probe_key)
    others = [salt_of(tenant.key, user="bo"), salt_of(partner.key, user="ada")]
    unnamed = [salt_of(tenant.key), salt_of(tenant.key), salt_of(tenant.key, user="")]
    assert len({tenant.salt, ada, *others, *unnamed}) == 7
