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
    mine.patch(f"{url}draft/", {"models": []})
    assert mine.delete(f"{url}draft/").status_code == 204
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


def test_a_second_approver_can_read_the_difference_and_repeat_the_first_approval(
    api_for, owner, security, second, pool
):
    make_pool("own", boundary="own_gpu")
    make_tenant(owner=owner, purpose="p", data_description="d")
    change = api_for(owner).post("/api/v1/requests/", {"tenant": "alpha", "data_class": "restricted"}).json()
    url = f"/api/v1/requests/{change['id']}/"
    api_for(owner).post(f"{url}submit/")
    first = APPROVAL | {"placements": [{"model": "smol", "pool": "own"}], "monthly_budget": "7"}
    api_for(security).post(f"{url}approve/", first)

    review = api_for(second).get(f"{url}review/").json()

    assert review["differences"] == [{"field": "data_class", "before": "Internal", "after": "Restricted"}]
    assert review["approvers_needed"] == 2
    terms = {name: value for name, value in review["approvals"][0].items() if name not in ("reviewer", "reason")}
    assert api_for(second).post(f"{url}approve/", APPROVAL | terms).json()["state"] == "approved"


def test_neither_a_guess_nor_a_withdrawn_request_finds_a_neighbours_pool(api_for, owner, submitted):
    api, url = api_for(owner), f"/api/v1/requests/{submitted.pk}/"
    api.post(f"{url}withdraw/")
    make_tenant(submitted.slug, pool=make_pool("theirs", boundary="own_gpu"))

    assert [each["pool"] for each in api.get(f"{url}pools/").json()] == ["shared"]
    assert "does not exist" in api.patch(f"{url}draft/", {"preferred_pool": "theirs"}).json()["preferred_pool"][0]
