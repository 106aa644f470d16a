import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import msgspec
import pytest
from django.core.management import call_command
from django.db import OperationalError, connection
from redis import Redis

from apps.usage import consumer, storage
from apps.usage.models import DailyUsage, Record, RejectedLine
from tenancy_gateway import feed
from tests.apps.usage.records import record
from tests.support.servers import own_redis

pytestmark = pytest.mark.django_db


def ship(client, receipt, *records, junk=b""):
    client.xadd(feed.STREAM, {"receipt": receipt, "lines": msgspec.json.Encoder().encode_lines(records) + junk})


def confirmed(client, receipt):
    return bool(client.exists(feed.receipt_name(receipt)))


@contextmanager
def consuming(monkeypatch):
    """Runs a consumer in a thread. Yields a function that waits for a condition, and fails if it has died."""
    monkeypatch.setattr(consumer, "RETRY_SECONDS", 0.01)
    stop = Event()

    def run():
        try:
            consumer.consume("test", stop)
        finally:
            connection.close()

    def until(condition):
        while not condition():
            assert not running.done(), running.exception()
            stop.wait(0.01)

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run)
        try:
            yield until
        finally:
            stop.set()
    running.result()


def test_batches_are_stored_once_and_confirmed_despite_repeats_and_junk(redis_client):
    first, second = record(), record()
    ship(redis_client, "a", first, junk=b"{broken\n")
    ship(redis_client, "b", first, second)

    consumer.consume_once("test")

    assert (DailyUsage.objects.get().requests, RejectedLine.objects.count()) == (2, 1)
    assert confirmed(redis_client, "a")
    assert confirmed(redis_client, "b")
    assert redis_client.xlen(feed.STREAM) == 0


def test_nothing_is_confirmed_before_it_is_committed(redis_client, monkeypatch):
    def fail(records):
        raise OperationalError("the disk is full")

    ship(redis_client, "a", record())
    with monkeypatch.context() as patch:
        patch.setattr(storage, "add_to_roll_ups", fail)
        with pytest.raises(OperationalError):
            consumer.consume_once("test")
    assert not confirmed(redis_client, "a")

    consumer.consume_once("test")

    assert confirmed(redis_client, "a")
    assert DailyUsage.objects.get().requests == 1


@pytest.mark.django_db(transaction=True)
def test_it_goes_on_after_losing_its_database_connection(redis_client, monkeypatch, caplog):
    with consuming(monkeypatch) as until:
        ship(redis_client, "before", record())
        until(lambda: confirmed(redis_client, "before"))
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE pid <> pg_backend_pid()"
                " AND datname = current_database() AND backend_type = 'client backend'"
            )
        ship(redis_client, "after", record())
        until(lambda: confirmed(redis_client, "after"))

    assert DailyUsage.objects.get().requests == 2
    assert "Usage waits at the gateways" in caplog.text


@pytest.mark.django_db(transaction=True)
def test_it_goes_on_after_redis_has_been_away(tmp_path, settings, monkeypatch, caplog):
    with own_redis(tmp_path) as server, Redis.from_url(server.url) as client:
        settings.REDIS_URL = server.url
        server.stop()
        with consuming(monkeypatch) as until:
            until(lambda: "Redis is not answering" in caplog.text)
            server.start()
            ship(client, "a", record())
            until(lambda: confirmed(client, "a"))

    assert Record.objects.count() == 1


def test_on_sigterm_the_command_finishes_its_batch_and_ends(redis_client, monkeypatch):
    add = storage.add_to_roll_ups

    def add_after_sigterm(records):
        os.kill(os.getpid(), signal.SIGTERM)
        add(records)

    monkeypatch.setattr(storage, "add_to_roll_ups", add_after_sigterm)
    ship(redis_client, "a", record())
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        call_command("consume_usage")
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    assert confirmed(redis_client, "a")
    assert DailyUsage.objects.get().requests == 1
