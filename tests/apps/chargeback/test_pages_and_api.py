from decimal import Decimal

import pytest

from apps.chargeback.models import Adjustment, PoolCost
from tests.apps.chargeback.books import APRIL, JUNE, MARCH, NOW, book, settle, totals, use

pytestmark = pytest.mark.usefixtures("pool")
BILLING = "/api/v1/billing"


def test_finance_runs_a_month_through_the_api(finance, api_for):
    api, month = api_for(finance), f"{BILLING}/months/2024-04"
    use("alpha", APRIL, 100)
    cost = {"name": "Set-up", "category": "staff", "basis": "one_time", "amount": "600", "starts_on": "2024-04-01"}
    method = {"starts_on": "2024-04-01", "method": "cost_recovery", "idle": "spread"}

    assert api.patch(f"{BILLING}/settings/", {"starts_on": "2024-04-01", "number_prefix": "AI"}).status_code == 200
    assert "months" in api.post(f"{BILLING}/pools/shared/costs/", cost).json()
    pk = api.post(f"{BILLING}/pools/shared/costs/", cost | {"months": 2}).json()["id"]
    assert api.patch(f"{BILLING}/pools/shared/costs/{pk}/", {"months": 3}).json()["months"] == 3
    assert "capacity" in api.post(f"{BILLING}/pools/shared/methods/", method).json()
    assert api.post(f"{BILLING}/pools/shared/methods/", method | {"capacity": "1"}).status_code == 201
    api.post("/api/v1/tenants/alpha/cost-centre/", {"cost_centre": "CC-5", "starts_on": "2024-04-01"})
    credit = api.post(f"{BILLING}/adjustments/", {"tenant": "alpha", "amount": "-20", "reason": "Outage."}).json()
    assert api.patch(f"{month}/", {"showback": False}).json()["showback"] is False
    states = [api.post(f"{month}/{step}/").json()["state"] for step in ("close", "reopen", "close")]
    assert states == ["closed", "open", "closed"]
    assert "already closed" in api.post(f"{month}/close/").json()["non_field_errors"][0]
    (statement,) = api.post(f"{month}/issue/").json()["statements"]

    assert (statement["number"], statement["total"]) == ("AI-1-000001", "1180.00")
    analysis = api.get(f"{month}/analysis/").json()
    assert (analysis["by_cost_centre"], analysis["pools"][0]["one_time"]) == ({"CC-5": "1180.00"}, "200.00")
    assert api.get(f"{BILLING}/adjustments/{credit['id']}/").json()["landed_in"] == "2024-04"
    assert [each["charged"] for each in api.get(f"{BILLING}/months/").json()] == ["1180.00", None, None]


def test_a_month_with_nothing_unallocated_is_listed_with_the_currencys_places(auditor, api_for):
    use("alpha", MARCH, 1000)
    settle(MARCH)

    assert api_for(auditor).get(f"{BILLING}/months/").json()[0]["unallocated"] == "0.00"


def test_finance_enters_costs_a_method_and_a_credit_on_forms(finance, client_for, pool):
    page = client_for(finance)
    use("alpha", MARCH, 100)
    cost = {"name": "GPUs", "category": "accelerators", "basis": "monthly", "amount": "50", "starts_on": "2024-03-01"}
    weights = {"input_weight": "1", "cached_weight": "0.1", "output_weight": "4"}
    method = {"starts_on": "2024-03-01", "method": "cost_recovery", "idle": "spread", "capacity": "1"} | weights

    assert "overlap" in page.post("/billing/pools/shared/costs/new/", cost).text
    assert "cannot be negative" in page.post("/billing/pools/shared/costs/new/", cost | {"amount": "-1"}).text
    page.post(f"/billing/pools/shared/costs/{PoolCost.objects.get().pk}/", cost)
    page.post("/billing/pools/shared/method/", method)
    (statement,) = settle(MARCH).statements
    credit = {"tenant": statement.tenant_id, "direction": "credit", "amount": "5", "reason": "Outage."}
    listed = page.post("/billing/adjustments/new/", credit | {"corrects": statement.number}, follow=True).text

    assert (statement.total, Adjustment.objects.get().amount) == (50, Decimal(-5))
    assert "The next open month" in listed
    assert totals(settle(APRIL)) == {"alpha": "-5.00"}
    assert "April 2024" in page.get("/billing/adjustments/?export=csv").text
    assert [len(page.get(f"/billing/adjustments/?waiting={n}").context["table"].rows) for n in ("", 0, 1)] == [1, 1, 0]
    corrected = page.get("/tenants/alpha/statements/2024-03/").text
    assert ("adjusts this one" in corrected, "Send again" in corrected) == (True, False)
    assert page.get("/billing/pools/shared/costs/0/remove/").status_code == 404


def test_the_forms_leave_out_what_does_not_apply_to_the_answer(finance, client_for, pool):
    page, day = client_for(finance), {"starts_on": "2024-03-01"}
    cost = {"name": "Power", "category": "other", "amount": "50", "months": "0"} | day
    method = {"method": "rate_card", "capacity": "0", "tenant": pool.grants.first().tenant_id} | day

    refused = page.post("/billing/pools/shared/costs/new/", cost | {"basis": "hourly"})
    page.post("/billing/pools/shared/costs/new/", cost | {"basis": "monthly", "accelerators": "2"})
    page.post("/billing/pools/shared/method/", method)

    assert list(refused.context["form"].errors) == ["accelerators"]
    assert pool.costs.values_list("accelerators", "months").get(name="Power") == (None, None)
    assert pool.methods.values_list("method", "capacity", "tenant").get() == ("rate_card", None, None)


def test_a_refusal_to_close_gives_each_warning_once(finance, client_for):
    use("alpha", MARCH, 100, unknown=1)

    refused = client_for(finance).post("/billing/months/2024-03/close/").text

    assert ("Mend these, or accept them." in refused, refused.count("Unknown usage")) == (True, 1)


def test_finance_is_warned_of_a_retired_pool_until_its_costs_are_ended(finance, api_for, pool):
    pool.retired_at = NOW.replace(month=4)
    pool.save()

    def warnings(month):
        return api_for(finance).get(f"{BILLING}/months/{month}/analysis/").json()["warnings"]

    assert [warnings("2024-03"), warnings("2024-04")] == [
        [],
        ["Shared is retired, and one of its costs has no last day."],
    ]
    pool.costs.update(ends_on=pool.retired_at.date())
    assert warnings("2024-04") == []


def test_a_running_month_shows_its_forecast_charts_and_statements(finance, client_for):
    page = client_for(finance)
    for day in range(1, 20):
        use("alpha", JUNE.replace(day=day), 10)
    use("beta", JUNE, 1)

    overview = page.get("/billing/months/2024-06/")

    charts = {chart.id: chart for chart in overview.context["charts"]}
    assert list(charts) == ["tenant", "cost_centre", "model", "pool", "budgets", "recovery"]
    assert {sum(charts[name].series[0].values) for name in list(charts)[:4]} == {book(JUNE).charged}
    assert charts["budgets"].rows == [("Alpha", ["500.00 USD", "190.00 USD", "295.00 USD"])]
    assert page.get("/billing/months/").context["trend"].labels[-1] == "Jun 2024, forecast"
    found = page.get("/billing/months/2024-06/statements/?q=CC-2&sort=-total&export=csv").text
    assert found.splitlines()[1:] == ["Beta,,CC-2,,1.00,"]
    assert page.get("/billing/months/2024-13/").status_code == 404


@pytest.mark.parametrize(("month", "why"), [("2024-02", "Billing starts on"), ("2024-07", "has not begun")])
def test_a_month_before_billing_or_still_to_come_is_empty(finance, client_for, month, why):
    page = client_for(finance)

    overview = page.get(f"/billing/months/{month}/").text
    assert [words in overview for words in (why, "No cost and no use", "closing would store")] == [True, True, False]
    assert "Nothing to pay" in page.get(f"/tenants/alpha/statements/{month}/").text
    assert "Close month</button>" not in page.get(f"/billing/months/{month}/close/").text
    assert "Issue statements</button>" not in page.get(f"/billing/months/{month}/issue/").text
    assert len(page.get(f"/billing/months/{month}/exports/focus/").text.splitlines()) == 1
    assert page.get(f"/billing/months/{month}/exports/xlsx/").status_code == 200
