import csv
import json
from datetime import date
from decimal import Decimal
from io import BytesIO, StringIO

import pytest
from django.core.management import CommandError, call_command
from openpyxl import load_workbook

from apps.chargeback import services
from apps.chargeback.services import adjust, set_details
from apps.common.permissions import SYSTEM
from apps.tenants.models import Tenant
from tests.apps.chargeback.books import APRIL, JUNE, MARCH, MAY, settle, use

FORMULA = '=HYPERLINK("x")'


@pytest.fixture
def export(pool, api_for, auditor):
    """April has a surplus, a late log and a credit."""
    Tenant.objects.filter(slug="alpha").update(name=FORMULA, cost_centre="+1")
    Tenant.objects.filter(slug="beta").update(kind="external")
    alpha = Tenant.objects.get(slug="alpha")
    set_details(SYSTEM, alpha, account="6510")
    settle(MARCH)
    use("alpha", MARCH, 5)
    use("alpha", APRIL, 100, 200, 300)
    use("beta", APRIL, 10)
    adjust(SYSTEM, alpha, amount=Decimal(-30), reason="Outage.")
    settle(APRIL)
    api = api_for(auditor)
    return lambda kind, month="2024-04": api.get(
        f"/api/v1/billing/months/{month}/exports/{kind}/", HTTP_ACCEPT="text/csv"
    )


def table(text):
    return list(csv.DictReader(StringIO(text)))


def command(*arguments, notes=None):
    out = StringIO()
    call_command(*arguments, stdout=out, stderr=notes or StringIO())
    return out.getvalue()


def test_the_journal_balances_on_the_ledgers_accounts_and_showback_has_none(export):
    rows = table(export("journal").text)

    assert [(row["Account"], row["Cost centre"], row["Debit"], row["Credit"]) for row in rows] == [
        ("6510", "'+1", "1320.00", ""),
        ("6510", "'+1", "", "25.00"),
        ("1200", "CC-2", "10.00", ""),
        ("6595", "", "", "330.00"),
        ("6595", "", "", "5.00"),
        ("6595", "", "30.00", ""),
        ("6590", "", "", "1000.00"),
    ]
    assert sum(Decimal(row["Debit"] or 0) - Decimal(row["Credit"] or 0) for row in rows) == 0
    services.set_showback(SYSTEM, MAY, True)
    assert "nothing to book" in export("journal", "2024-05").json()["non_field_errors"][0]


def test_the_workbook_has_numbers_as_numbers_and_no_formula(export):
    book = load_workbook(BytesIO(export("xlsx").content))

    assert [row[1] for row in book["Summary"].values][-3:] == [1305, -305, 1000]
    assert sum(row[11] for row in list(book["Lines"].values)[1:]) == 1305
    assert book["Statements"]["C2"].value == FORMULA
    assert not [cell for sheet in book for row in sheet.rows for cell in row if cell.data_type == "f"]


def test_focus_has_a_row_for_each_kind_of_token_and_adds_up_to_the_pool_costs(export):
    text = command("export_focus", "--month", "2024-04")
    rows = table(text)

    assert text == export("focus").text
    assert sum(Decimal(row["BilledCost"]) for row in rows) == 1000
    columns = ("SkuMeter", "ChargeCategory", "ChargeClass", "ConsumedQuantity", "BilledCost")
    assert [tuple(row[name] for name in columns) for row in rows if row["SubAccountId"] == "alpha"] == [
        ("Input tokens", "Usage", "", "100000000.00", "100.00"),
        ("Cached input tokens", "Usage", "", "200000000.00", "20.00"),
        ("Output tokens", "Usage", "", "300000000.00", "1200.00"),
        ("Input tokens", "Usage", "Correction", "5000000.00", "5.00"),
        ("", "Credit", "", "", "-30.00"),
    ]
    assert rows[0]["SubAccountName"] == f"'{FORMULA}"


def test_the_statements_command_gives_a_running_month_too(pool):
    use("alpha", JUNE, 100)

    found = json.loads(command("statements", "--month", "2024-06", "--json"))

    assert (found["pool_cost"], found["unallocated"]) == ("666.67", "566.67")
    assert [(each["tenant"], each["total"]) for each in found["statements"]] == [("alpha", "100.00")]
    assert command("statements").split()[:3] == ["alpha", "100.00", "USD"]
    with pytest.raises(CommandError, match="YYYY-MM"):
        command("statements", "--month", "June")


def test_the_commands_say_why_a_month_is_empty(pool):
    for month, reason in (("2024-02", "Billing starts on 1 March 2024"), ("2024-07", "July 2024 has not begun")):
        use("alpha", date.fromisoformat(f"{month}-01"), 100)
        notes = StringIO()

        found = json.loads(command("statements", "--month", month, "--json", notes=notes))

        assert (found["pool_cost"], found["unallocated"], found["statements"]) == ("0.00", "0.00", [])
        assert reason in notes.getvalue()
        assert table(command("export_focus", "--month", month)) == []
