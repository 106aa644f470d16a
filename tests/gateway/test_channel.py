"""The portal's ends of the channel and of the usage feed."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from tenancy_gateway import channel, feed
from tenancy_gateway.feed import UsageFeed
from tenancy_gateway.snapshot import Snapshot
from tests.support.servers import own_redis
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with own_redis(tmp_path_factory.mktemp("channel")) as server:
        yield server


@pytest.fixture
def client(server):
    with redis.Redis.from_url(server.url) as client:
        client.flushall()
        yield client


def ship(client, receipt):
    client.xadd(feed.STREAM, {"receipt": receipt, "lines": b"a\nb\n"})


def receipts(batches):
    return [batch.receipt for batch in batches]


def test_a_snapshot_never_replaces_a_newer_one(client):
    assert channel.read(client, "g") is None

    for version in (9, 10, 2):
        channel.publish(client, Snapshot("g", version))

    assert channel.read(client, "g") == Snapshot("g", 10)
    assert channel.read(client, "another") is None


@pytest.mark.parametrize(
    ("edited", "version"), [("900", 900), ("", 0), ("x", 0), ("-4", 0), ("1e9", 0), ("inf", 0), ("9" * 30, 0)]
)
def test_a_publish_above_the_published_version_repairs_an_edited_one(client, edited, version):
    assert channel.published_version(client, "g") == 0
    channel.publish(client, Snapshot("g", 5))
    client.hset(channel.Names("g").snapshot, "version", edited)

    assert channel.published_version(client, "g") == version
    channel.publish(client, Snapshot("g", version + 1))
    assert channel.read(client, "g").version == channel.published_version(client, "g") == version + 1


def test_a_replica_serves_on_and_says_so_when_a_snapshot_is_unreadable(rig, gateway, tenant):
    rig.version += 1
    channel.publish(rig.redis, Snapshot(rig.name, rig.version, billing_time_zone="Mars/Olympus"))

    eventually(lambda: all("cannot be read" in lease.problem for lease in rig.leases()))
    assert {lease.version for lease in rig.leases()} == {rig.version - 1}
    assert gateway.chat(tenant.key).ok
    rig.apply()


def test_a_batch_comes_again_until_it_is_confirmed(client):
    ship(client, "first")
    consumer = UsageFeed(client, "one")
    (batch,) = consumer.read(block_ms=0)
    ship(client, "second")

    assert batch.lines == [b"a", b"b"]
    assert UsageFeed(client, "one").read(block_ms=0) == [batch]
    consumer.confirm([batch])
    assert receipts(consumer.read(block_ms=0)) == ["second"]
    assert client.exists(feed.receipt_name("first"))


def test_another_consumer_takes_over_only_abandoned_batches(client):
    ship(client, "first")
    UsageFeed(client, "dead").read(block_ms=0)

    assert UsageFeed(client, "patient").read(block_ms=1) == []
    assert receipts(UsageFeed(client, "heir", abandoned_after_ms=0).read(block_ms=0)) == ["first"]


def test_a_waiting_consumer_survives_a_wipe(client):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(UsageFeed(client, "one").read, 4000)
        eventually(lambda: client.info("clients")["blocked_clients"])
        client.flushall()
        ship(client, "after")

    assert receipts(waiting.result()) == ["after"]
