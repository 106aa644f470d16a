"""A change to a tenant, while the tenant and its people move on."""

from importlib import import_module

import pytest
from django.db import connection
from django.urls import reverse
from django.utils import timezone

from apps.approvals import services
from apps.tenants.services.members import remove_member, set_member
from apps.tenants.services.tenants import set_cost_centre
from tests.support.factories import approve, make_tenant, make_user


@pytest.fixture
def tenant(owner, pool):
    return make_tenant(owner=owner, purpose="p", data_description="d", cost_centre="OLD")


@pytest.mark.parametrize("amended", [False, True])
@pytest.mark.parametrize(("asked", "expected"), [({}, "FINANCE"), ({"cost_centre": "OWNER"}, "OWNER")])
def test_approval_applies_only_what_the_request_changed(
    tenant, owner, finance, security, pool, api_for, asked, expected, amended
):
    services.submit(owner, change := services.start_change(owner, tenant, purpose="New", **asked))
    set_cost_centre(finance, tenant, "BETWEEN", starts_on=timezone.localdate())
    if amended:
        services.save_draft(owner, change, purpose="New")
        services.submit(owner, change)
    set_cost_centre(finance, tenant, "FINANCE", starts_on=timezone.localdate())

    differences = api_for(security).get(f"/api/v1/requests/{change.pk}/review/").json()["differences"]
    approve(security, change, pool)

    tenant.refresh_from_db()
    assert (tenant.cost_centre, tenant.purpose) == (expected, "New")
    assert [each["field"] for each in differences] == ["purpose", *asked]


def test_a_form_that_was_open_while_finance_set_the_cost_centre_does_not_undo_it(tenant, owner, finance, client_for):
    client, url = client_for(owner), reverse("request-change", args=["alpha"])
    page = client.get(url)
    assert 'name="initial-cost_centre" value="OLD"' in page.text
    filled = {each.name: each.value() for each in page.context["form"] if each.value() is not None}
    set_cost_centre(finance, tenant, "FINANCE", starts_on=timezone.localdate())

    client.post(url, filled | {"initial-cost_centre": "OLD"})

    assert tenant.requests.get().current.cost_centre == "FINANCE"


def test_someone_who_was_removed_hears_and_sees_no_more_of_its_requests(tenant, owner, security, client_for):
    heir = set_member(owner, tenant, email="heir@example.com", role="owner").user
    unsent = services.start_change(owner, tenant)
    services.submit(owner, change := services.start_change(owner, tenant))
    remove_member(heir, tenant, owner)
    owner.notifications.all().delete()

    services.ask(security, change, revision=1, text="Which patients?")
    assert "Alpha" not in client_for(owner).get("/").text
    assert client_for(owner).get(unsent.get_absolute_url()).status_code == 404
    assert "security has a question" in client_for(heir).get("/").text
    services.deny(security, change, revision=1, text="No.")

    assert not owner.notifications.exists()
    assert heir.notifications.filter(link=change.get_absolute_url()).count() == 2


def test_the_upgrade_finds_who_left_and_what_an_open_request_left_alone(tenant, owner, finance, security, pool):
    set_member(security, tenant, email=security.email, role="member")
    services.submit(owner, change := services.start_change(owner, tenant))
    remove_member(security, tenant, security)
    for code in ("BETWEEN", "FINANCE"):
        set_cost_centre(finance, tenant, code, starts_on=timezone.localdate())
    with connection.cursor() as cursor:
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE; DELETE FROM tenants_departure")
        cursor.execute("ALTER TABLE approvals_revision DISABLE TRIGGER submitted_revision_is_frozen")
        cursor.execute("UPDATE approvals_revision SET untouched = '{}'")

        cursor.execute(import_module("apps.tenants.migrations.0002_departures").FROM_THE_AUDIT_LOG)
        cursor.execute(import_module("apps.approvals.migrations.0005_untouched_answers").OPEN_CHANGES)

    assert security in change.parties()
    approve(make_user("second@example.com", "security"), change, pool)
    assert change.tenant.cost_centre == "FINANCE"
