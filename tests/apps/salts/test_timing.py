from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from apps.salts.schedule import NOTICE, Window, plan

NOW = datetime(2027, 3, 1, 12, tzinfo=UTC)  # A Monday.


def test_it_takes_the_last_window_before_the_deadline():
    sunday_night = Window(hour=2, day=6, zone=ZoneInfo("Europe/Berlin"))

    slot = plan(sunday_night, now=NOW, deadline=NOW + timedelta(days=10), taken=[])

    assert slot == datetime(2027, 3, 7, 4, 55, tzinfo=UTC)


@pytest.mark.parametrize(("hours_left", "minutes"), [(48, 48 * 60 - 5), (2, 120), (-24, 295)])
def test_a_salt_does_not_wait_past_its_deadline_for_a_window(hours_left, minutes):
    slot = plan(Window(hour=2, day=6, zone=UTC), now=NOW, deadline=NOW + timedelta(hours=hours_left), taken=[])

    assert slot == NOW + timedelta(minutes=minutes)


def test_tenants_with_one_window_and_deadline_are_spread_evenly():
    window, taken = Window(hour=2, day=6, zone=UTC), []
    for _ in range(96):
        taken.append(plan(window, now=NOW, deadline=NOW + timedelta(days=10), taken=taken))

    assert [slot.hour for slot in taken[:4]] == [5, 4, 3, 2]
    assert set(Counter(taken).values()) == {2}


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    hour=st.integers(0, 23),
    day=st.none() | st.integers(0, 6),
    zone=st.sampled_from(["UTC", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe"]).map(ZoneInfo),
    now=st.datetimes(datetime(2027, 1, 1), datetime(2028, 12, 31), timezones=st.just(UTC)),  # noqa: DTZ001
)
def test_planning_ahead_always_gives_notice_and_meets_the_deadline(hour, day, zone, now):
    deadline = now + timedelta(days=9, hours=23)

    slot = plan(Window(hour, day, zone), now=now, deadline=deadline, taken=[])

    assert now + NOTICE <= slot <= deadline
    # A clock change inside the window makes it an hour longer on the wall.
    assert (slot.astimezone(zone).hour - hour) % 24 <= 4
