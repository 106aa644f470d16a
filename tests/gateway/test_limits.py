from datetime import UTC, datetime

from tenancy_gateway.limits import billing


def test_a_month_turns_at_midnight_in_the_billing_time_zone():
    moment = datetime(2026, 12, 31, 23, 30, tzinfo=UTC)

    assert (billing.month_of(moment, "UTC"), billing.month_of(moment, "Europe/Berlin")) == (
        "2026-12",
        "2027-01",
    )
    assert billing.seconds_left_in_month(moment, "UTC") == 1800
    assert billing.seconds_left_in_month(moment, "America/New_York") == 1800 + 5 * 3600
