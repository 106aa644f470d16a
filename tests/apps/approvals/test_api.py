import pytest

from tests.support.factories import make_pool, make_tenant

ANSWERS = {"name": "Desk", "purpose": "p", "data_description": "d", "data_class": "internal", "models": ["smol"]}
APPROVAL = {"revision": 1, "text": "Fine.", "placements": [{"model": "smol", "pool": "shared"}]}


def test_a_request_goes_all_the_way_through_the_api(api_for, owner, security, pool):
    mine, theirs = api_for(owner), api_for(security)
    url = f"/api/v1/requests/{mine.post('/api/v1/requests/', ANSWERS).json()['id']}/"
    assert theirs.get(url).status_code == 404

    states = [
        reply.json()["state"]
        for reply in (
            mine.post(f"{url}submit/"),
            theirs.post(f"{url}ask/", {"revision": 1, "text": "Names?"}),
            mine.post(f"{url}answer/", {"text": "No."}),
            mine.post(f"{url}withdraw/"),
            mine.post(f"{url}submit/"),
            theirs.post(f"{url}deny/", {"revision": 2, "text": "Set a budget."}),
        )
    ]
    assert states == ["submitted", "questioned", "submitted", "withdrawn", "submitted", "denied"]
    assert mine.patch(f"{url}draft/", {"monthly_budget": "12.50"}).json()["models"] == ["smol"]
    mine.post(f"{url}submit/")
    assert theirs.get(f"{url}pools/").json()[0]["permitted"]

    approved = theirs.post(f"{url}approve/", APPROVAL | {"revision": 3, "requests_per_minute": 60}).json()

    tenant = mine.get(f"/api/v1/tenants/{approved['tenant']}/").json()
    assert (tenant["monthly_budget"], tenant["requests_per_minute"]) == ("12.50", 60)
    assert (tenant["owners"], tenant["approvers"]) == ([owner.email], [security.email])
    assert mine.get(f"{url}history/").json()[-1]["what"] == "approved revision 3"


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (ANSWERS | {"models": ["gpt-9"]}, "models"),
        (ANSWERS | {"monthly_budget": "-1"}, "monthly_budget"),
        (ANSWERS | {"requests_per_minute": 2**40}, "requests_per_minute"),
        (ANSWERS | {"name": "a\x00b"}, "name"),
        (ANSWERS | {"models": ["a\x00b"]}, "models"),
        (ANSWERS | {"data_kinds": ["Nonsense"]}, "data_kinds"),
        (ANSWERS | {"untrusted": False}, "untrusted"),
        (ANSWERS | {"tenant": "alpha"}, "tenant"),
        ({}, "name"),
        ([], "non_field_errors"),
    ],
)
def test_bad_input_is_refused_by_field(api_for, owner, pool, body, field):
    make_tenant("alpha")

    reply = api_for(owner).post("/api/v1/requests/", body)

    assert (reply.status_code, list(reply.json())) == (400, [field])


def test_the_api_keeps_to_the_placement_policy(api_for, security, submitted):
    reply = api_for(security).post(f"/api/v1/requests/{submitted.pk}/approve/", APPROVAL | {"data_class": "restricted"})

    assert reply.status_code == 400
    assert "Restricted data needs" in reply.json()["non_field_errors"][0]


def test_an_owner_can_look_up_what_to_ask_for_but_not_a_neighbours_pool(api_for, owner, pool):
    make_tenant(pool=make_pool("theirs", boundary="own_gpu", models=("their-fine-tune",)))

    choices = api_for(owner).get("/api/v1/requests/choices/").json()

    assert (choices["models"], choices["pools"]) == (["smol"], ["shared"])
    assert "Health records or payment cards" in choices["data_classes"][-1]["data_kinds"]


def test_a_change_starts_from_what_the_tenant_has(api_for, owner, pool):
    make_tenant(owner=owner, cost_centre="CC-1", budget_stops=False)

    change = api_for(owner).post("/api/v1/requests/", {"tenant": "alpha", "requests_per_minute": 9}).json()

    kept = {name: change["answers"][name] for name in ("cost_centre", "budget_stops", "models", "requests_per_minute")}
    assert kept == {"cost_centre": "CC-1", "budget_stops": False, "models": ["smol"], "requests_per_minute": 9}
