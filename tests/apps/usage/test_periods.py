from datetime import UTC, datetime

import pytest

from apps.usage.periods import Period


@pytest.mark.parametrize(
    ("period", "steps", "first"),
    [
        (Period.DAY, 24, "30 Mar 2024, 14:00 CET"),
        # Clocks went forward in the night, so today is an hour short.
        (Period.WEEK, 6 * 24 + 14, "25 Mar 2024, 00:00 CET"),
        (Period.THIS_MONTH, 31, "1 Mar 2024"),
        (Period.LAST_MONTH, 29, "1 Feb 2024"),
        (Period.TWO_MONTHS, 60, "1 Feb 2024"),
    ],
)
def test_steps_follow_the_billing_time_zones_clock(settings, period, steps, first):
    settings.TIME_ZONE = "Europe/Berlin"

    window = period.window(datetime(2024, 3, 31, 12, 20, tzinfo=UTC))

    assert (len(window.steps), window.label(window.steps[0])) == (steps, first)
