from datetime import timedelta
from decimal import Decimal

from apps.monitoring import feed
from apps.monitoring.feed import FeedState
from apps.usage.services import ingest
from tenancy_admin.stack.host import free_port
from tenancy_gateway import spend
from tenancy_gateway.feed import STREAM
from tests.apps.monitoring.readings import MINUTE, engine_works
from tests.apps.usage.records import record


def state():
    (only,) = feed.feeds()
    return only.state


def test_a_recent_call_is_a_flowing_feed(pool, replica, now):
    ingest([record(time=now - MINUTE)])

    assert (state(), feed.feeds()[0].lag, feed.troubled()) == (FeedState.FLOWING, timedelta(), [])


def test_no_traffic_is_not_silence_even_with_preflights(endpoint, redis_client, now):
    engine_works(endpoint, now - 20 * MINUTE, [40, 0, 0, 0] * 5)

    assert state() is FeedState.IDLE


def test_lines_that_nobody_stores_put_the_feed_behind(pool, redis_client):
    seconds, _ = redis_client.time()
    redis_client.xadd(STREAM, {"receipt": "r", "lines": "{}"}, id=f"{(seconds - 7200) * 1000}-0")

    (behind,) = feed.troubled()

    assert behind.state is FeedState.BEHIND
    assert behind.lag >= timedelta(hours=2)
    assert "has waited 2\xa0hours" in behind.problem


def test_busy_engines_behind_a_gateway_that_does_not_report_are_silence(endpoint, redis_client, now):
    engine_works(endpoint, now - 10 * MINUTE, [5000] * 10)

    assert (state(), feed.feeds()[0].lag) == (FeedState.SILENT, 9 * MINUTE)


def test_a_gateway_that_reports_is_silent_only_if_it_counted_what_the_logs_lack(
    tenant, endpoint, replica, redis_client, now
):
    engine_works(endpoint, now - 10 * MINUTE, [5000] * 10)
    assert state() is FeedState.IDLE

    spend.set_to(redis_client, "alpha", "2024-03", Decimal(2))
    assert state() is FeedState.SILENT


def test_the_state_is_unknown_while_redis_is_down(pool, settings):
    settings.REDIS_URL = f"redis://127.0.0.1:{free_port()}/0"

    assert state() is FeedState.UNKNOWN
