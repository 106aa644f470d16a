from decimal import Decimal

import pytest
from django.core.exceptions import ValidationError

from apps.audit.models import Entry
from apps.catalog.models import Pool
from apps.common.permissions import SYSTEM
from apps.tenants.breaches import find_breaches
from apps.tenants.models import PolicyException, Tenant
from apps.tenants.services import policy, sharing
from apps.tenants.services.grants import end_grant
from tests.apps.tenants.policy_helpers import acknowledged, except_all, in_days, start_group, states, told
from tests.support.factories import data_class, make_pool, make_tenant, model

pytestmark = pytest.mark.django_db

IN_BREACH = [("alpha", "weak_boundary", "breach")]
EXCEPTED = [("alpha", "weak_boundary", "excepted")]


def demand(boundary, slug="internal"):
    acknowledged(policy.change_data_class, SYSTEM, data_class(slug), weakest_boundary=boundary)


@pytest.fixture
def alpha():
    """On a shared pool, which its class no longer allows."""
    tenant = make_tenant()
    demand("mig_slice")
    return tenant


def test_security_grants_and_withdraws_an_exception_in_the_browser(client_for, security, alpha):
    client = client_for(security)

    url = f"/breaches/{find_breaches()[0].key}/exception/"
    assert url in client.get("/breaches/").text
    assert "smol on Shared" in client.get(url).text
    page = client.post(url, {"until": in_days(30), "reason": "GPUs are on order."}, follow=True)
    assert "GPUs are on order." in page.text
    assert states() == EXCEPTED
    assert len(told(alpha.owners[0], "has an exception")) == 1

    client.post(f"/breaches/exceptions/{PolicyException.objects.get().pk}/withdraw/", {"reason": "They came."})
    assert states() == IN_BREACH
    entries = Entry.objects.filter(action__startswith="exception.", tenant="alpha")
    assert [entry.details["reason"] for entry in entries] == ["They came.", "GPUs are on order."]


@pytest.mark.parametrize(("days", "status"), [(-1, 400), (0, 400), (1, 201), (180, 201), (181, 400)])
def test_an_exception_ends_in_the_near_future(api_for, security, alpha, days, status):
    body = {"until": in_days(days), "reason": "On order."}

    assert api_for(security).post(f"/api/v1/breaches/{find_breaches()[0].key}/exception/", body).status_code == status
    assert states() == (EXCEPTED if status == 201 else IN_BREACH)


def test_neither_an_owner_in_security_nor_an_operator_can_grant_one(api_for, client_for, security, operator, alpha):
    alpha.memberships.create(user=security, role="owner")
    path = f"/breaches/{find_breaches()[0].key}/exception/"

    for person in (security, operator):
        assert api_for(person).post(f"/api/v1{path}", {}).status_code == 403
        assert client_for(person).post(path, {}).status_code == 403


@pytest.mark.parametrize(("days", "expected"), [(0, EXCEPTED), (-1, IN_BREACH)])
def test_an_exception_lapses_after_its_last_day(alpha, days, expected):
    except_all()

    PolicyException.objects.update(until=in_days(days))

    assert states() == expected


def test_a_second_exception_replaces_the_first(api_for, security, alpha):
    (first,), (second,) = except_all(90), except_all(10)
    api = api_for(security)

    assert api.post(f"/api/v1/exceptions/{first.pk}/withdraw/", {"reason": "No."}).status_code == 400
    assert api.post(f"/api/v1/exceptions/{second.pk}/withdraw/", {"reason": "No."}).json()["withdrawn_at"]
    assert states() == IN_BREACH


def test_renames_and_an_easing_keep_an_exception(alpha):
    except_all()

    policy.change_data_class(SYSTEM, data_class("internal"), name="Staff", rank=21, weakest_boundary="own_process")
    policy.change_pool(SYSTEM, Pool.objects.get(), name="General")
    policy.change_model(SYSTEM, model(), licence="MIT")
    make_tenant(name="Renamed")

    assert states() == EXCEPTED


def test_a_worse_breach_voids_an_exception(alpha):
    except_all()

    demand("own_gpu")

    assert states() == IN_BREACH


def test_nobody_grants_more_than_they_were_shown(api_for, security, alpha):
    (seen,) = find_breaches()
    demand("own_host")

    with pytest.raises(ValidationError, match="has changed or gone"):
        policy.grant_exception(security, seen, until=in_days(5), reason="On order.")
    assert api_for(security).post(f"/api/v1/breaches/{seen.key}/exception/", {}).status_code == 404


def test_an_exception_for_a_pair_outlasts_a_rename_but_covers_no_other_neighbour(security):
    alpha, beta, gamma = map(make_tenant, ("alpha", "beta", "gamma"))
    acknowledged(sharing.separate, security, first=alpha, second=beta, kind="process", reason="A deal.")
    except_all()

    Tenant.objects.filter(slug="beta").update(name="Bravo")
    assert states() == [("alpha", "kept_apart", "excepted"), ("beta", "kept_apart", "excepted")]

    acknowledged(sharing.separate, security, first=alpha, second=gamma, kind="process", reason="A deal.")
    assert [state for _, _, state in states()] == ["breach", "excepted", "breach"]


def test_only_an_exception_lets_a_tenant_in_breach_renew_and_change_its_budget(alpha):
    with pytest.raises(ValidationError, match="needs “MIG slice”"):
        make_tenant(monthly_budget=Decimal(50))
    except_all()

    renewed = make_tenant(monthly_budget=Decimal(50), live=False)

    assert renewed.monthly_budget == 50
    assert [grant.state for grant in renewed.grants.all()] == ["live", "verifying"]
    assert states() == EXCEPTED


@pytest.mark.parametrize("new", ["tenant", "pool", "model", "class", "return"])
def test_an_exception_admits_nothing_new(alpha, new):
    except_all()
    demand("mig_slice", "confidential")
    other = make_pool("other", models=("smol", "large"))
    if new == "model":
        Pool.objects.get(slug="shared").served_models.add(model("large"))
    if new == "return":
        end_grant(SYSTEM, alpha.grants.get(), "Expired")
    changes = {"tenant": {"slug": "beta"}, "pool": {"pool": other}, "class": {"sensitivity": "confidential"}}

    with pytest.raises(ValidationError, match="needs “MIG slice”"):
        make_tenant(**changes.get(new, {}))


def test_an_exception_in_a_sharing_group_lets_its_tenant_renew(security):
    start_group(make_tenant("alpha"), make_tenant("beta", sensitivity="public"))
    acknowledged(policy.change_data_class, security, data_class("internal"), may_share_cache=False)
    with pytest.raises(ValidationError, match="must first leave the sharing group"):
        make_tenant()

    except_all()

    assert make_tenant(requests_per_minute=5).requests_per_minute == 5


def test_an_exception_for_a_coming_retirement_must_reach_it(security):
    make_tenant()
    acknowledged(policy.change_model, security, model(), retires_on=in_days(20))
    with pytest.raises(ValidationError, match="begins only on"):
        except_all(19)

    except_all(40)

    assert states() == [("alpha", "model_retired", "excepted")]
