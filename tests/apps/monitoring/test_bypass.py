import pytest
from django.utils import timezone

from apps.monitoring import alerts
from apps.monitoring.engine_metrics import HourAccount
from apps.monitoring.models import Alert, AlertKind
from apps.usage.services import ingest
from tests.apps.monitoring.readings import MINUTE, engine_works
from tests.apps.usage.records import NOON, UNKNOWN, record


def kinds():
    alerts.watch_feeds()
    alerts.watch_for_bypass()
    return list(Alert.objects.values_list("kind", flat=True))


def calls(count, **fields):
    ingest(record(**{"time": NOON + 2 * MINUTE} | fields) for _ in range(count))


def test_work_that_the_logs_lack_is_told_to_security_and_operators_once(endpoint, replica, security, operator, tenant):
    engine_works(endpoint, NOON, [0, 0, 20_000, 30_000])
    calls(20)

    assert kinds() == kinds() == [AlertKind.BYPASS]
    alert = Alert.objects.get()
    assert "read 50,000 input tokens and the logs hold 20,000" in alert.evidence[0][1]
    told = [each.notifications.filter(subject=alert.title).count() for each in (security, operator, *tenant.owners)]
    assert told == [1, 1, 0]


def test_direct_calls_to_an_idle_pool_are_not_taken_for_a_silent_feed(endpoint, replica):
    engine_works(endpoint, NOON, [5000] * 10)

    assert kinds() == [AlertKind.BYPASS]


def test_a_silent_feed_is_not_taken_for_direct_calls(endpoint, redis_client, operator):
    engine_works(endpoint, NOON, [5000] * 10)

    assert kinds() == [AlertKind.FEED]
    assert operator.notifications.filter(subject="The log of gateway builtin is silent").count() == 1


def test_a_feed_that_has_just_recovered_gets_time_to_catch_up(endpoint, redis_client, request, now, monkeypatch):
    engine_works(endpoint, NOON, [5000] * 10)
    alerts.watch_feeds()
    request.getfixturevalue("replica")
    monkeypatch.setattr(timezone, "now", lambda: now + MINUTE)

    assert kinds() == [AlertKind.FEED]


def test_checks_are_explained(endpoint, replica):
    engine_works(endpoint, NOON, [0, 0, 50_000])
    calls(50, probe=True)

    assert kinds() == []


def test_a_check_in_an_hour_s_last_minute_is_explained_in_the_next(endpoint, replica):
    engine_works(endpoint, NOON - 0.9 * MINUTE, [50_000])
    calls(50, probe=True, time=NOON - 0.5 * MINUTE)

    assert kinds() == []


def test_work_of_the_last_minutes_waits_for_its_records(endpoint, replica, now):
    engine_works(endpoint, now - 3 * MINUTE, [50_000])

    assert kinds() == []


def test_calls_that_are_still_open_are_explained(endpoint, replica):
    engine_works(endpoint, NOON, [20_000] + [0] * 29, running=10)

    assert kinds() == []


@pytest.mark.parametrize(("duration_ms", "expected"), [(600_000, []), (1000, [AlertKind.BYPASS])])
def test_calls_that_queued_across_the_hour_are_explained(endpoint, replica, duration_ms, expected):
    engine_works(endpoint, NOON, [0, 50_000])
    calls(50, time=NOON - 5 * MINUTE, duration_ms=duration_ms)

    assert kinds() == expected


def test_calls_with_no_count_are_explained(endpoint, replica):
    engine_works(endpoint, NOON, [0, 0, 30_000])
    calls(10)
    calls(20, **UNKNOWN)

    assert kinds() == []


def test_a_prompt_that_is_counted_for_each_choice_is_explained():
    hour = {"engine": 40_000, "logged": 10_000, "exact_calls": 10, "longest_prompt": 2048}

    assert HourAccount(**hour).unexplained == 30_000
    assert HourAccount(**hour, extra_choices=30).unexplained == 0
