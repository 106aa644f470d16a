"""The currency and the billing time zone, as the first start stores them."""

from datetime import UTC, datetime

import pytest
from django.core.management import CommandError, call_command

from apps.audit.models import Entry
from apps.chargeback.models import BillingBasis
from apps.chargeback.services import store_basis
from apps.usage.services import ingest
from tenancy_gateway.environment import SettingError
from tests.apps.chargeback.books import MARCH, settle
from tests.apps.usage.records import record


def stored():
    return list(BillingBasis.objects.values_list("currency", "time_zone"))


def test_an_upgrade_with_no_variable_does_not_turn_euros_into_dollars(pool, settings):
    settings.CURRENCY = "EUR"
    settle(MARCH)
    settings.CURRENCY = "USD"

    with pytest.raises(SettingError, match=r"was billed in EUR. Set TENANCY_CURRENCY"):
        store_basis()
    assert stored() == []
    store_basis(currency_given=True)
    store_basis()
    assert stored() == [("USD", "UTC")]


def test_an_upgrade_with_no_variable_does_not_move_the_days(db, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    ingest([record(time=datetime(2024, 11, 30, 16, tzinfo=UTC))])
    settings.TIME_ZONE = "UTC"
    with pytest.raises(SettingError, match="Set TENANCY_BILLING_TIME_ZONE"):
        store_basis()

    settings.TIME_ZONE = "Asia/Tokyo"
    store_basis(zone_given=True)
    assert stored() == [("USD", "Asia/Tokyo")]


def test_only_the_command_changes_what_is_stored_and_the_audit_log_says_why(db, settings):
    store_basis()
    settings.CURRENCY = "EUR"
    with pytest.raises(SettingError):
        store_basis(currency_given=True)
    for wrong in ({}, {"currency": "eur"}, {"currency": ""}, {"time_zone": "Tokyo"}):
        with pytest.raises(CommandError):
            call_command("change_billing", reason="We moved.", **wrong)
    assert stored() == [("USD", "UTC")]

    call_command("change_billing", currency="EUR", reason="We moved.")

    assert stored() == [("EUR", "UTC")]
    assert Entry.objects.first().details == {"changes": {"currency": ["USD", "EUR"]}, "reason": "We moved."}
