import pytest
from django.core.exceptions import ValidationError

from apps.audit.models import Entry
from apps.tenants.models import Separation
from apps.tenants.services import sharing
from tests.apps.tenants.policy_helpers import acknowledged, propose, start_group, states, told
from tests.support.factories import make_pool, make_tenant

pytestmark = pytest.mark.django_db

URL = "/api/v1/separations/"
PAIR = {"first": "beta", "second": "alpha", "kind": "process", "reason": "Two sides of a deal."}


@pytest.fixture
def apart():
    return make_tenant("alpha"), make_tenant("beta", pool=make_pool("other"))


def test_a_pair_binds_placement_both_ways_until_it_is_lifted(client_for, security, apart):
    client = client_for(security)
    assert "Alpha and Beta are kept apart." in client.post("/separations/new/", PAIR, follow=True).text

    for mover, host in (apart, apart[::-1]):
        with pytest.raises(ValidationError, match="must be kept apart"):
            make_tenant(mover.slug, pool=host.grants.get().pool)

    url = f"/separations/{Separation.objects.get().pk}/lift/"
    assert "Never share a process: Two sides of a deal." in client.get(url).text
    client.post(url, {"reason": "The deal is done."})
    assert make_tenant("beta").grants.live().get().pool.slug == "shared"
    assert {entry.tenant for entry in Entry.objects.filter(action="separation.lifted")} == {"alpha", "beta"}


def test_a_pair_in_one_process_is_previewed_and_neither_owner_learns_of_the_other(api_for, client_for, security):
    alpha, _ = make_tenant("alpha"), make_tenant("beta")
    api = api_for(security)

    preview = api.post(URL, PAIR).json()
    assert [(each["tenant"], each["neighbours"]) for each in preview["breaches"]] == [
        ("alpha", ["Beta"]),
        ("beta", ["Alpha"]),
    ]
    assert not Separation.objects.exists()

    assert api.post(URL, PAIR | {"acknowledgement": preview["acknowledgement"]}).status_code == 201
    (message,) = told(alpha.owners[0], "in breach")
    page = client_for(alpha.owners[0]).get(message.link).text
    assert "must be kept apart" in page
    assert "Beta" not in message.subject + message.body + page


@pytest.mark.parametrize("kind", ["cache", "process"])
def test_a_pair_that_shares_a_cache_is_in_breach_until_one_leaves(security, apart, kind):
    alpha, beta = apart
    group = start_group(alpha, beta)

    acknowledged(sharing.separate, security, first=alpha, second=beta, kind=kind, reason="A deal.")
    assert states() == [("alpha", "cache_kept_apart", "breach"), ("beta", "cache_kept_apart", "breach")]
    assert len(told(beta.owners[0], "in breach")) == 1

    sharing.leave(security, group, beta)
    assert states() == []


def test_never_sharing_a_cache_allows_one_pool_but_no_group(security):
    alpha, beta = make_tenant("alpha"), make_tenant("beta")

    sharing.separate(security, first=alpha, second=beta, kind="cache", reason="A deal.")

    with pytest.raises(ValidationError, match="must never share a cache"):
        propose(alpha, beta, by=security)


def test_a_pair_can_be_tightened_but_not_loosened(api_for, security, apart):
    api = api_for(security)

    statuses = [api.post(URL, PAIR | {"kind": kind}).status_code for kind in ("cache", "cache", "process", "cache")]

    assert statuses == [201, 400, 201, 400]
    assert Separation.objects.get().kind == "process"


@pytest.mark.parametrize("wrong", [{"second": "beta"}, {"first": "nobody"}, {"kind": "host"}, {"reason": " "}])
def test_a_bad_pair_is_refused_by_field(api_for, security, apart, wrong):
    assert api_for(security).post(URL, PAIR | wrong).json().keys() == wrong.keys()


def test_an_owner_in_security_cannot_lift_their_own_tenants_pair(api_for, security, apart):
    api = api_for(security)
    url = f"{URL}{api.post(URL, PAIR).json()['id']}/lift/"
    membership = apart[0].memberships.create(user=security, role="owner")

    assert api.post(url, {}).status_code == 403
    membership.delete()
    assert api.post(url, {"reason": "Done."}).status_code == 204
