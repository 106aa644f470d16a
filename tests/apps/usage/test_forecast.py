from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

from apps.usage.forecast import forecast
from tests.apps.usage.records import NOON


def days_before(day, count):
    return [day - timedelta(days=back) for back in range(1, count + 1)]


def test_working_days_and_weekends_are_forecast_apart():
    costs = {day: Decimal(1 if day.weekday() >= 5 else 10) for day in days_before(NOON.date(), 20)}

    found = forecast(costs | {NOON.date(): Decimal(5)}, NOON)

    # March 2024 has 21 working days and 10 others.
    assert (found.month_end, found.basis_days) == (220, 14)
    assert (found.reaches(Decimal(115)), found.reaches(Decimal(221))) == (date(2024, 3, 16), None)


def test_the_first_of_a_month_is_forecast_from_the_month_before():
    now = datetime(2024, 4, 1, tzinfo=UTC)

    assert forecast(dict.fromkeys(days_before(now.date(), 15), Decimal(2)), now).month_end == 60


def test_there_is_no_forecast_until_a_whole_day_has_passed():
    assert forecast({}, NOON) is None
    assert forecast({date(2024, 3, 13): Decimal(9), date(2024, 3, 14): Decimal(9)}, NOON) is None


def test_a_tenant_that_has_gone_quiet_stays_where_it_is():
    assert forecast({date(2024, 3, 1): Decimal(9)}, NOON).month_end == 9
