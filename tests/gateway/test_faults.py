"""Two replicas on real servers, while those servers and the replicas themselves fail."""

import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from itertools import cycle

import msgspec
import requests

from tenancy_gateway import channel, routes, spend
from tenancy_gateway.feed import UsageFeed
from tenancy_gateway.limits import costs
from tenancy_gateway.record import UsageRecord
from tenancy_gateway.snapshot import Limits, SaltRef
from tenancy_gateway.vault import fingerprint
from tests.gateway.rig import MODEL, Rig, error_code
from tests.gateway.upstream import answer_when_let_go
from tests.support.load import under_load
from tests.support.servers import own_vault
from tests.support.waiting import eventually


def chatting(replicas, key):
    """A load of one caller for each replica, who streams every other call."""

    def caller(replica):
        streams = cycle([False, True])
        return lambda: replica.chat(key, stream=next(streams))

    return under_load(*map(caller, replicas))


def statuses(load):
    """With None for a call that got no answer."""
    assert all(isinstance(failure, requests.RequestException) for failure in load.failures)
    return {response.status_code for response in load.results} | {None for _ in load.failures}


def answered(load):
    return {response.headers["X-Request-Id"] for response in load.results}


def consume_until_logs_are_empty(rig):
    """Plays the usage consumer, and counts the different records that came under each id."""
    feed, records = UsageFeed(rig.redis, "test"), set()

    def consume():
        batches = feed.read(block_ms=50)
        records.update(msgspec.json.decode(line, type=UsageRecord) for batch in batches for line in batch.lines)
        feed.confirm(batches)
        return not any(list(replica.folder.glob("usage-*")) for replica in rig.replicas)

    eventually(consume)
    return Counter(str(record.id) for record in records)


def wipe(server):
    server.stop()
    for path in (server.folder / "appendonlydir").iterdir():
        path.unlink()
    server.start()


def test_a_salt_rotates_with_no_call_failed_or_unsalted(rig, tenant, upstream):
    with chatting(rig.replicas, tenant.key) as load:
        new_salt, version = rig.write_salt(tenant.slug)
        rig.change_tenant(tenant, salt=SaltRef(tenant.slug, version))
        rig.apply()
        rig.vault.secrets.kv.v2.destroy_secret_versions(f"salts/{tenant.slug}", [1], mount_point=rig.mount)

    assert statuses(load) == {200}
    assert set(upstream.salts) == {tenant.salt, new_salt}
    upstream.received.clear()
    assert all(replica.chat(tenant.key).ok for replica in rig.replicas)
    assert upstream.salts == [new_salt, new_salt]


def test_vault_can_be_sealed_and_its_credential_replaced_without_downtime(tmp_path, own_server, upstream):
    with own_vault(tmp_path) as vault, Rig(tmp_path, own_server, vault) as rig:
        pool = rig.add_pool(upstream.url)
        known = rig.add_tenant(pool)
        replicas = rig.start(2)

        def all_leases(**expected):
            ((name, value),) = expected.items()
            eventually(lambda: [getattr(lease, name) for lease in rig.leases()] == [value, value])

        with chatting(replicas, known.key) as load:
            new = rig.add_tenant(pool)
            vault.seal()
            rig.apply(secrets_too=False)
            all_leases(problem="Vault is sealed")
            assert {error_code(replica.chat(new.key)) for replica in replicas} == {(503, "salt_unavailable")}
            assert [replica.health() for replica in replicas] == [200, 200]
            latecomer = rig.launch()
            assert eventually(latecomer.health) == 503
            vault.unseal()
            latecomer.wait_until_ready()
            latecomer.stop()
            all_leases(problem="")
            assert all(replica.chat(new.key).ok for replica in replicas)

            rig.secret_id_file.write_text("mistyped")
            all_leases(problem=f"Vault refused the gateway's credential {fingerprint(rig.role_id, 'mistyped')}")
            all_leases(vault_role=fingerprint(*vault.approle("gateway")))

            secret_id = rig.vault.auth.approle.generate_secret_id("tenancy-gateway")["data"]["secret_id"]
            rig.secret_id_file.write_text(secret_id)
            all_leases(vault_role=fingerprint(rig.role_id, secret_id))
            rig.vault.auth.approle.destroy_secret_id("tenancy-gateway", vault.approle("gateway").secret_id)
            # Their tokens go too, so the next salt takes a fresh login.
            rig.vault.sys.revoke_prefix("auth/approle")
            newest = rig.add_tenant(pool)
            rig.apply()
            assert all(replica.chat(newest.key).ok for replica in replicas)

    assert statuses(load) == {200}


def test_service_goes_on_under_local_limits_while_redis_restarts(site, own_server, upstream):
    pool = site.add_pool(upstream.url)
    busy = site.add_tenant(pool, limits=Limits(concurrent_requests=10))
    limited = site.add_tenant(pool, limits=Limits(requests_per_minute=3))
    first, second = site.start(2)

    with chatting(site.replicas, busy.key) as load:
        assert first.chat(limited.key).ok
        own_server.stop()
        load.go_on()
        assert [first.chat(limited.key).status_code for _ in range(3)] == [200, 200, 429]
        own_server.start()
        eventually(lambda: all("shared through Redis again" in each.output.read_text() for each in site.replicas))

    assert statuses(load) == {200}
    # The count from before the restart is still there, and a replica that never saw it obeys it.
    assert [second.chat(limited.key).status_code for _ in range(3)] == [200, 200, 429]
    assert answered(load) <= set(consume_until_logs_are_empty(site))


def test_replicas_keep_to_a_budget_between_them_while_redis_is_away(site, own_server, upstream):
    # Each call costs 1, and may cost 1.42.
    pool = site.add_pool(upstream.url, context={MODEL: 110})
    near, spent = (site.add_tenant(pool, limits=Limits(monthly_budget=Decimal(6))) for _ in range(2))
    month = costs.month_of(datetime.now(UTC), "UTC")
    for tenant, amount in ((near, 0), (spent, 6)):
        spend.set_to(site.redis, tenant.slug, month, Decimal(amount))
    replicas = site.start(2)
    site.apply()

    own_server.stop()

    for replica in replicas:
        assert error_code(replica.chat(spent.key)) == (429, "budget_exceeded")
        assert [replica.chat(near.key, max_tokens=10).status_code for _ in range(3)] == [200, 200, 429]
    own_server.start()
    eventually(lambda: all("shared through Redis again" in each.output.read_text() for each in replicas))
    assert all(replica.request("GET", routes.MODELS, near.key).ok for replica in replicas)
    # No portal adds those four calls to the counter here, and they still count.
    assert [replicas[0].chat(near.key, max_tokens=10).status_code for _ in range(3)] == [200, 200, 429]


def test_service_goes_on_while_redis_hangs(site, own_server, upstream):
    tenant = site.add_tenant(site.add_pool(upstream.url), limits=Limits(concurrent_requests=10))
    with chatting(site.start(2), tenant.key) as load:
        own_server.process.send_signal(signal.SIGSTOP)
        try:
            load.go_on()
        finally:
            own_server.process.send_signal(signal.SIGCONT)

    assert statuses(load) == {200}


def test_a_wiped_redis_loses_no_usage_or_spend_and_revives_no_key(site, own_server, upstream):
    pool = site.add_pool(upstream.url)
    busy, spent = site.add_tenant(pool), site.add_tenant(pool, limits=Limits(monthly_budget=Decimal(1)))
    revoked = site.add_key(busy.slug)
    first, second = site.start(2)
    before_revocation = site.snapshot()
    site.revoke(revoked)
    site.apply()
    assert [first.chat(spent.key).status_code for _ in range(2)] == [200, 429]

    with chatting([first, second], busy.key) as load:
        eventually(lambda: site.redis.xlen("tenancy:usage"))
        wipe(own_server)
        eventually(lambda: [lease.version for lease in site.leases()] == [site.version] * 2)
        eventually(lambda: "shared through Redis again" in first.output.read_text())
        assert first.chat(spent.key).status_code == 429
        assert spend.read(site.redis, spent.slug, costs.month_of(datetime.now(UTC), "UTC")) == 1

        # As if Redis had come back from an old backup.
        channel.publish(site.redis, before_revocation)
        newcomer = site.launch()
        eventually(lambda: any("older than" in lease.problem for lease in site.leases()))
        eventually(lambda: newcomer.health() == 503)
        assert [each.chat(revoked).status_code for each in (first, second, newcomer)] == [401, 401, 503]
        site.apply()
        newcomer.wait_until_ready()

    assert statuses(load) == {200}
    assert newcomer.chat(revoked).status_code == 401
    assert answered(load) <= set(consume_until_logs_are_empty(site))


def test_a_restarted_replica_refuses_a_snapshot_older_than_it_has_served(site, upstream):
    tenant = site.add_tenant(site.add_pool(upstream.url))
    (replica,) = site.start(1)
    before_revocation = site.snapshot()
    site.revoke(tenant.key)
    site.apply()
    assert replica.stop() == 0
    site.redis.flushall()
    channel.publish(site.redis, before_revocation)

    replica.start()

    (lease,) = eventually(site.leases)
    assert (lease.version, lease.floor) == (0, site.version)
    eventually(lambda: replica.health() == 503)
    assert error_code(replica.chat(tenant.key)) == (503, "not_serving")


def test_every_answered_call_is_counted_once_when_a_replica_is_killed(site, upstream):
    tenant = site.add_tenant(site.add_pool(upstream.url))
    victim, survivor = site.start(2)

    with chatting(site.replicas, tenant.key) as load:
        victim.kill()
        with max(victim.folder.glob("usage-*")).open("ab") as segment:
            segment.write(b'{"id":"half a li')
        load.go_on()
        victim.start()
        victim.wait_until_ready()

    counts = consume_until_logs_are_empty(site)
    assert {counts[request_id] for request_id in answered(load)} == {1}
    assert statuses(load) == {200, None}
    assert {lease.replica for lease in site.leases()} == {victim.name, survivor.name}
    assert site.redis.xlen("tenancy:usage") == 0


def test_a_lapsed_replica_holds_up_no_rotation_and_never_uses_the_old_config(site, upstream):
    tenant = site.add_tenant(site.add_pool(upstream.url))
    site.start(1)
    frozen = site.launch("--lease-seconds=1")
    frozen.wait_until_ready()
    revoked, kept = tenant.key, site.add_key(tenant.slug)

    frozen.process.send_signal(signal.SIGSTOP)
    _, version = site.write_salt(tenant.slug)
    site.change_tenant(tenant, salt=SaltRef(tenant.slug, version))
    site.revoke(revoked)
    site.apply()
    assert frozen.name not in {lease.replica for lease in site.leases()}
    with ThreadPoolExecutor() as threads:
        waiting = [threads.submit(frozen.chat, key) for key in (revoked, kept) * 3]
        frozen.process.send_signal(signal.SIGCONT)

    assert {each.result().status_code for each in waiting[::2]} <= {401, 503}
    eventually(lambda: frozen.chat(kept).ok)
    assert tenant.salt not in upstream.salts


def test_a_replica_stops_serving_when_it_cannot_renew_its_lease(site, own_server, upstream):
    tenant = site.add_tenant(site.add_pool(upstream.url))
    (replica,) = site.start(1, "--lease-seconds=1")

    own_server.stop()
    eventually(lambda: replica.health() == 503)
    assert error_code(replica.chat(tenant.key)) == (503, "not_serving")

    own_server.start()
    eventually(lambda: replica.chat(tenant.key).ok)


def test_a_clean_stop_finishes_open_calls_and_drops_the_lease(site, upstream):
    tenant = site.add_tenant(site.add_pool(upstream.url))
    (replica,) = site.start(1)
    upstream.respond = answer_when_let_go

    with ThreadPoolExecutor() as threads:
        held = threads.submit(replica.chat, tenant.key)
        eventually(lambda: upstream.received)
        replica.process.terminate()
        eventually(lambda: replica.health() is None)
        upstream.let_go.set()

    assert held.result().ok
    assert replica.process.wait(timeout=30) == 0
    assert site.leases() == []
    (batch,) = UsageFeed(site.redis, "test").read(block_ms=0)
    assert held.result().headers["X-Request-Id"].encode() in batch.lines[0]


def test_no_answer_is_given_that_cannot_be_recorded(site, upstream):
    tenant = site.add_tenant(site.add_pool(upstream.url))
    (replica,) = site.start(1)

    away = replica.folder.rename(replica.folder.with_name("away"))
    assert [error_code(replica.chat(tenant.key)) for _ in range(2)] == [(503, "log_unwritable")] * 2
    assert len(upstream.received) == 1

    assert replica.health() == 503

    away.rename(replica.folder)
    replica.wait_until_ready()
    eventually(lambda: replica.chat(tenant.key).ok)
