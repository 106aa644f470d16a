from datetime import UTC, date, datetime

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone

from apps.accounts.services.people import deactivate
from apps.common.permissions import SYSTEM
from apps.compliance.reach import who_could_reach
from apps.gateways.models import Key
from apps.tenants.services import members, tenants
from apps.tenants.services.grants import end_grant
from tests.support.factories import make_tenant, model


def march(day, hour=0):
    return datetime(2024, 3, day, hour, tzinfo=UTC)


@pytest.fixture
def at(monkeypatch):
    return lambda day, hour: monkeypatch.setattr(timezone, "now", lambda: march(day, hour))


@pytest.fixture
def tenant(at, owner):
    at(2, 9)
    tenant = make_tenant(owner=owner)
    at(30, 0)
    return tenant


def add_key(tenant, start, end, **fields):
    digest, maker = f"{tenant.slug} {start}", tenant.owners[0]
    return Key.objects.create(
        tenant=tenant, digest=digest, created_by=maker, created_at=start, expires_at=end, **fields
    )


def on(day):
    return who_could_reach(model(), date(2024, 3, day))


def access(day):
    return [(each.access, [(period.start, period.end) for period in each.periods]) for each in on(day)]


def test_access_needs_a_live_grant_and_a_valid_key(tenant, at):
    first = add_key(tenant, march(3, 10), march(29), revoked_at=march(4, 12))
    second = add_key(tenant, march(4, 8), march(29))
    at(6, 15)
    end_grant(SYSTEM, tenant.grants.get(), "Over")
    at(30, 0)
    assert access(1) == access(7) == []
    assert access(2) == [("no_key", [])]
    assert access(3) == [("reachable", [(march(3, 10), march(4))])]
    assert access(4) == [("reachable", [(march(4), march(5))])]
    assert access(6) == [("reachable", [(march(6), march(6, 15))])]
    assert (on(4)[0].keys, on(5)[0].keys, on(5)[0].approvers) == ([first, second], [second], ["approver@example.com"])


def test_an_expired_grant_is_over_though_nothing_has_ended_it(tenant):
    tenant.grants.update(expires_at=march(5))
    assert (len(on(4)), on(5)) == (1, [])


def test_a_grant_that_never_went_live_gave_nothing(at, db):
    at(2, 9)
    make_tenant(live=False)
    at(30, 0)
    assert on(3) == []


def test_suspensions_are_taken_out(tenant):
    add_key(tenant, march(3), march(29))
    tenant.suspensions.create(started_at=march(4, 9), ended_at=march(4, 11))
    tenants.suspend(SYSTEM, tenant, "Leak")
    tenant.suspensions.filter(ended_at=None).update(started_at=march(4, 20))
    assert access(4) == [("reachable", [(march(4), march(4, 9)), (march(4, 11), march(4, 20))])]
    assert access(5) == [("suspended", [])]


def test_a_day_is_that_of_the_installations_time_zone(tenant):
    with timezone.override("Pacific/Honolulu"):
        assert len(on(1)) == 1


def test_people_and_class_are_as_they_were(tenant, owner, security, at):
    at(4, 12)
    member = members.set_member(security, tenant, email="member@example.com", role="member").user
    at(6, 12)
    members.transfer_ownership(security, tenant, email="heir@example.com")
    at(8, 12)
    members.remove_member(security, tenant, owner)
    deactivate(SYSTEM, member, "Left")
    make_tenant(sensitivity="confidential")
    at(30, 0)
    assert {day: (each.owners, each.members, each.data_classes) for day in (3, 5, 7, 9) for each in on(day)} == {
        3: ([owner.email], [], ["Internal"]),
        5: ([owner.email], [member.email], ["Internal"]),
        7: (["heir@example.com"], [member.email, owner.email], ["Internal"]),
        9: (["heir@example.com"], [], ["Confidential"]),
    }
    assert len(on(8)) == 2


def test_more_tenants_take_no_more_queries(tenant, at):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            assert all(each.approvers and each.keys[0].created_by for each in on(5))
        return len(captured)

    add_key(tenant, march(3), march(29))
    few = queries()
    at(2, 10)
    for slug in ("beta", "gamma"):
        add_key(make_tenant(slug), march(3), march(29))
    at(30, 0)
    assert (queries(), len(on(5))) == (few, 3)


def test_the_page_the_export_and_the_api_agree(tenant, auditor, operator, client_for):
    key = add_key(tenant, march(3), march(29))
    client, question = client_for(auditor), {"model": "smol", "date": "2024-03-05"}
    assert "1 tenant could reach smol" in client.get(reverse("reach"), question).text
    exported = client.get(reverse("reach"), question | {"export": "csv"}).text
    assert all(each in exported for each in ("Could reach it", "approver@example.com", "owner@example.com", key.pk))
    (grant,) = client.get(reverse("api:reach"), question).json()["grants"]
    assert (grant["tenant"], grant["access"], grant["keys"][0]["id"]) == ("alpha", "reachable", key.pk)
    assert set(client.get(reverse("api:reach"), {"model": "x", "date": "9999-12-31"}).json()) == {"model", "date"}
    assert client_for(operator).get(reverse("api:reach")).status_code == 403
