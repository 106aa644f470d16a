"""A past month is shown as it was, and no slip in a year reaches the books."""

from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from apps.common.permissions import SYSTEM
from apps.tenants.models import Tenant
from apps.tenants.services.tenants import set_cost_centre
from tests.apps.chargeback.books import APRIL, MARCH, MAY, NOW, book, use
from tests.support.factories import make_tenant, model


def test_a_month_shows_and_finds_the_cost_centres_that_held_in_it(pool, finance, api_for, client_for):
    for month in (MARCH, APRIL, MAY):
        use("alpha", month, 1)
    use("alpha", APRIL.replace(day=20), 1)
    set_cost_centre(SYSTEM, Tenant.objects.get(slug="alpha"), "CC-9", starts_on=APRIL.replace(day=16))
    api, client = api_for(finance), client_for(finance)

    for month, held in {"2024-03": ["CC-1"], "2024-04": ["CC-1", "CC-9"], "2024-05": ["CC-9"]}.items():
        row = api.get(f"/api/v1/costs/?month={month}").json()["tenants"][0]
        assert (row["cost_centre"], row["cost_centres"]) == (held[-1], held)
        for page in (f"/costs/?month={month}&sort=cost_centre&", f"/billing/months/{month}/statements/?"):
            assert ", ".join(held) in client.get(f"{page}export=csv").text
            found = [code for code in ("CC-1", "CC-9") if "Alpha" in client.get(f"{page}export=csv&q={code}").text]
            assert found == held


def test_a_month_is_set_against_the_budget_that_it_ended_with(pool, finance, api_for, monkeypatch):
    use("alpha", MAY, 100)
    for days, budget in ((0, Decimal(800)), (1, None), (40, Decimal(50))):
        monkeypatch.setattr(timezone, "now", lambda days=days: NOW + timedelta(days=days))
        make_tenant(cost_centre="CC-1", monthly_budget=budget)
    api = api_for(finance)

    def budget_of(month):
        rows = api.get(f"/api/v1/costs/?month={month}").json()["tenants"]
        return next(row["monthly_budget"] for row in rows if row["tenant"] == "alpha")

    assert [budget_of(f"2024-0{month}") for month in (5, 6, 7)] == ["500.00", None, "50.00"]
    tab = api.get("/api/v1/tenants/alpha/usage/dashboard/?from=2024-05-01&to=2024-05-31").json()
    assert Decimal(tab["spend"]["budget"]) == book(MAY).statements[0].budget == 500


@pytest.mark.parametrize("day", ["0026-03-01", "2126-03-01"])
def test_an_absurd_year_is_refused_wherever_a_day_is_entered(pool, finance, security, api_for, day):
    money, policy = api_for(finance), api_for(security)
    cost = {"name": "Power", "category": "other", "basis": "monthly", "amount": "5"}
    prices = dict.fromkeys(("input", "cached_input", "output"), "1")

    replies = [
        money.post("/api/v1/pools/shared/rates/", prices | {"starts_on": day}),
        money.post("/api/v1/billing/pools/shared/costs/", cost | {"starts_on": day}),
        money.post("/api/v1/billing/pools/shared/costs/", cost | {"starts_on": "2024-01-01", "ends_on": day}),
        money.post("/api/v1/billing/pools/shared/methods/", {"method": "rate_card", "starts_on": day}),
        money.patch("/api/v1/billing/settings/", {"starts_on": day}),
        money.post("/api/v1/tenants/alpha/cost-centre/", {"cost_centre": "CC-9", "starts_on": day}),
        policy.patch(f"/api/v1/models/{model().pk}/", {"retires_on": day}),
        policy.get(f"/api/v1/audit/?until={day}"),
    ]

    assert [list(reply.json().values()) for reply in replies] == [[["The year must be from 2020 to 2039."]]] * 8
