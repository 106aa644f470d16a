"""No call goes to a pool that the tenant's class forbids, however the class came to forbid it."""

from datetime import timedelta

import pytest
from django.urls import reverse
from django.utils import timezone

from apps.approvals import services as approval_services
from apps.catalog.boundaries import Boundary
from apps.catalog.models import DataClass, Pool
from apps.common.permissions import SYSTEM
from apps.gateways.services import apply_now, create_key
from apps.gateways.snapshots import wanted_snapshot
from apps.lifecycle import services
from apps.tenants.models import Tenant
from apps.tenants.services import policy, sharing
from tests.apps.tenants.policy_helpers import acknowledged, except_all, officer, start_group, told
from tests.support.factories import approve, data_class, make_pool, make_tenant, model

pytestmark = pytest.mark.django_db

DESCRIBED = {"purpose": "p", "data_description": "d"}


def served(days_on=0):
    """The tenants whose calls a gateway with today's config would pass on."""
    then = timezone.now() + timedelta(days=days_on)
    tenants = wanted_snapshot("builtin").tenants
    return [slug for slug in sorted(tenants) for grant in tenants[slug].grants.values() if grant.expires_at > then]


def ask(tenant, **answers):
    approval_services.submit(
        tenant.owners[0], change := approval_services.start_change(tenant.owners[0], tenant, **answers)
    )
    return change


def test_calls_are_refused_by_the_time_that_the_approval_returns(
    platform, security, django_capture_on_commit_callbacks
):
    tenant = platform.add_tenant(**DESCRIBED)
    key, own = platform.key(tenant), make_pool("own", boundary=Boundary.OWN_GPU, models=[platform.engine.model])
    change = ask(tenant, data_class=data_class("restricted"))
    approve(security, change, own)
    assert platform.call(key).ok

    with django_capture_on_commit_callbacks(execute=True):
        approve(officer(), change, own)

    assert platform.call(key).status_code == 404
    assert Tenant.objects.get().shown_state == "verifying"


def test_an_edit_of_the_class_stops_calls_and_an_exception_lets_them_go_on(platform, security):
    key = platform.key(platform.add_tenant())

    acknowledged(policy.change_data_class, security, data_class("internal"), weakest_boundary="mig_slice")
    assert apply_now()
    assert platform.call(key).status_code == 404

    except_all()
    assert apply_now()
    assert platform.call(key).ok


@pytest.mark.parametrize(
    ("terms", "still_served"),
    [({"untrusted": True}, []), ({"data_class": "confidential"}, ["alpha"]), ({"data_class": "restricted"}, [])],
)
def test_stricter_terms_of_the_reviewers_own_end_only_what_they_forbid(security, terms, still_served):
    change, own = ask(make_tenant(**DESCRIBED)), make_pool("own", boundary=Boundary.OWN_GPU)
    DataClass.objects.update(approvers=1)

    approve(security, change, own, **{name: each is True or data_class(each) for name, each in terms.items()})

    assert served() == still_served


def test_a_class_that_needs_a_network_probe_is_not_served_without_one_on_the_same_pool(security):
    own = make_pool("own", boundary=Boundary.OWN_GPU)
    change = ask(make_tenant(pool=own, **DESCRIBED), data_class=data_class("restricted"))

    for reviewer in (security, officer()):
        approve(reviewer, change, own)

    assert served() == []
    assert "network probe" in told(change.owner, "was approved")[0].body


def test_the_owner_hears_of_the_probe_while_no_pool_is_fit_yet(client_for):
    change = ask(make_tenant(**DESCRIBED), data_class=data_class("restricted"))

    assert "also needs a network probe" in client_for(change.owner).get(change.get_absolute_url()).text


def test_the_owner_and_the_reviewer_are_told_beforehand(client_for, api_for, owner, security):
    change = ask(make_tenant(owner=owner, **DESCRIBED), data_class=data_class("restricted"))
    review = client_for(security).get(reverse("request-review", args=[change.pk])).text
    assert "can wait" not in review
    make_pool("own", boundary=Boundary.OWN_GPU)

    for person, name in [(owner, "request-check"), (owner, "request"), (security, "request-review")]:
        page = client_for(person).get(reverse(name, args=[change.pk])).text
        assert "smol on Shared is not fit for these terms" in page
        assert "goes live on Own only after a network probe" in page
    api, url = api_for(owner), f"/api/v1/requests/{change.pk}"
    assert [(each["pool"], "MIG slice" in each["why"]) for each in api.get(f"{url}/review/").json()["ends"]] == [
        ("shared", True)
    ]
    assert "network probe" in api.get(f"{url}/pools/").json()[0]["waits_for"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda: acknowledged(policy.change_data_class, SYSTEM, data_class("internal"), weakest_boundary="own_host"),
        lambda: acknowledged(policy.change_data_class, SYSTEM, data_class("internal"), rank=99),
        lambda: acknowledged(policy.change_model, SYSTEM, model(), cleared_for=data_class("public")),
        lambda: acknowledged(policy.change_pool, SYSTEM, Pool.objects.get(slug="own"), tee=False),
    ],
    ids=["boundary", "rank", "clearance", "pool"],
)
def test_a_breach_stops_calls_from_the_edit_and_again_when_its_exception_ends(client_for, owner, edit):
    DataClass.objects.filter(pk=data_class("internal").pk).update(needs_tee=True)
    make_tenant(owner=owner, pool=make_pool("own", boundary=Boundary.OWN_PROCESS, tee=True))
    make_tenant("beta", sensitivity="public")

    edit()
    assert (served(), Tenant.objects.get(slug="alpha").shown_state) == (["beta"], "lapsed")
    assert "calls there are refused" in client_for(owner).get("/tenants/alpha/").text

    (exception,) = except_all(days=5)
    assert (served(5), served(6)) == (["alpha", "beta"], ["beta"])

    policy.withdraw_exception(officer(), exception, reason="Enough.")
    assert served() == ["beta"]


def test_a_cache_that_may_no_longer_be_shared_is_not_used_until_its_tenant_leaves(security):
    alpha = make_tenant()
    group = start_group(alpha, make_tenant("beta", sensitivity="public"))

    acknowledged(policy.change_data_class, security, data_class("internal"), may_share_cache=False)
    assert served() == ["beta"]

    sharing.leave(alpha.owners[0], group, alpha)
    assert served() == ["alpha", "beta"]


def test_a_pair_that_must_never_share_a_process_does_not_until_one_is_moved(security):
    alpha, beta = make_tenant(**DESCRIBED), make_tenant("beta")

    acknowledged(sharing.separate, security, first=alpha, second=beta, kind="process", reason="A deal.")
    assert served() == []

    approve(security, ask(alpha), make_pool("other"))
    assert served() == ["beta"]


def test_a_breach_that_no_edit_announced_is_stopped_by_the_timer_and_an_easing_undoes_that(security):
    make_tenant()
    DataClass.objects.update(needs_tee=True)

    services.expire_grants()
    assert served() == []

    policy.change_data_class(security, data_class("internal"), needs_tee=False)
    assert served() == ["alpha"]


def test_a_key_lasts_no_longer_than_a_stricter_class_allows(owner):
    key = create_key(owner, make_tenant(owner=owner), name="old").key
    make_tenant(sensitivity="confidential")

    for _ in range(2):
        services.shorten_keys()

    key.refresh_from_db()
    assert (key.expires_at - timezone.now()).days == 179
    assert len(told(owner, "expires sooner")) == 1
