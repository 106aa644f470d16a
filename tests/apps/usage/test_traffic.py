from collections import Counter
from dataclasses import replace
from datetime import timedelta
from statistics import correlation, mean

import pytest

from apps.demo.traffic import TrafficProfile, generate
from apps.usage.services import Ingested, ingest
from tenancy_gateway.record import Outcome
from tests.apps.usage.records import NOON

PROFILE = TrafficProfile("alpha", "k1", "smol", "shared", 100, 2000, 300, 0.6)
START = NOON - timedelta(days=28)


def traffic(*profiles, seed=1):
    return list(generate(profiles or [PROFILE], start=START, end=NOON, seed=seed))


@pytest.mark.django_db
def test_seeding_twice_changes_nothing():
    def two_days(seed):
        return list(generate([PROFILE], start=NOON - timedelta(days=2), end=NOON, seed=seed))

    count = ingest(two_days(1)).stored

    assert count == len(two_days(1)) > 100
    assert ingest(two_days(1)) == Ingested(duplicates=count)
    assert two_days(2) != two_days(1)


def test_traffic_stays_within_its_span_and_stops_when_a_profile_does():
    until = NOON - timedelta(days=10)

    records = traffic(PROFILE, replace(PROFILE, tenant="gone", until=until))

    assert all(START <= each.time < NOON for each in records)
    assert until - timedelta(days=1) < max(each.time for each in records if each.tenant == "gone") < until
    assert [each for each in records if each.tenant == "alpha"] == traffic()


def test_traffic_follows_the_working_week_and_grows():
    times = [each.time for each in traffic()]
    hours, weekdays = Counter(time.hour for time in times), Counter(time.weekday() for time in times)
    weeks = Counter((time - START).days // 7 for time in times)

    assert hours[10] > 5 * hours[3]
    assert weekdays[1] > 2 * weekdays[6]
    assert weeks[3] > 1.2 * weeks[0]


def test_requests_look_like_their_profile():
    records = traffic()
    answered = [each for each in records if each.outcome is Outcome.OK]
    streamed = [each for each in answered if each.ttft_ms is not None]
    uncached = [each.input_tokens - each.cached_tokens for each in streamed]

    assert 0.95 * len(records) < len(answered) < len(records)
    assert 0.7 * len(answered) < len(streamed) < len(answered)
    assert mean(each.input_tokens for each in answered) == pytest.approx(2000, rel=0.1)
    assert mean(each.cached_tokens > 0 for each in answered) == pytest.approx(0.6, abs=0.05)
    assert correlation(uncached, [each.ttft_ms for each in streamed]) > 0.8
