from itertools import permutations

import pytest
from django.core.exceptions import PermissionDenied, ValidationError

from apps.audit.models import Entry
from apps.jobs.models import Job
from apps.tenants.jobs import SyncSharing
from apps.tenants.models import Separation, Sharer, SharingGroup, Tenant
from apps.tenants.services import sharing
from tests.apps.tenants.policy_helpers import propose, start_group, told
from tests.support.factories import data_class, make_tenant

pytestmark = pytest.mark.django_db

URL = "/api/v1/sharing-groups/"
PROPOSAL = {"name": "Handbook", "purpose": "One long prompt.", "tenants": ["alpha", "beta"]}


@pytest.fixture
def alpha():
    return make_tenant("alpha")


@pytest.fixture
def beta():
    return make_tenant("beta", name="Project Nightjar")


def sharers():
    return [sharer.tenant.slug for sharer in Sharer.objects.active()]


@pytest.mark.parametrize("order", list(permutations(["beta", "gamma", "security"])), ids="-".join)
def test_nothing_is_shared_before_the_last_consent(security, alpha, beta, order):
    others = {"beta": beta, "gamma": make_tenant("gamma")}
    group = propose(alpha, *others.values())

    for who in order:
        assert sharers() == []
        if who == "security":
            sharing.approve(security, group)
        else:
            sharing.consent(others[who].owners[0], group, others[who])

    assert sorted(sharers()) == ["alpha", "beta", "gamma"]
    assert Job.objects.filter(kind=SyncSharing.name).count() == 1


def test_a_group_from_proposal_to_end_in_the_browser(client_for, security, alpha, beta):
    first, second, officer = (client_for(each) for each in (alpha.owners[0], beta.owners[0], security))

    url = first.post("/sharing-groups/new/", PROPOSAL | {"tenants": "alpha,\n Beta"}).url
    assert [each.link for each in told(beta.owners[0], "needs your consent")] == [url]
    page = second.get(url).text
    assert "Each tenant can find out what the others have sent." in page
    assert f"{url}tenants/beta/consent/" in page
    second.post(f"{url}tenants/beta/consent/")
    assert "These tenants use one prompt cache." in officer.post(f"{url}approve/", follow=True).text

    assert "cache starts cold" in second.get(f"{url}tenants/beta/leave/").text
    second.post(f"{url}tenants/beta/leave/")
    assert (SharingGroup.objects.get().state, sharers()) == ("ended", [])


def test_a_group_from_proposal_to_end_through_the_api(api_for, security, alpha, beta):
    url = f"{URL}{api_for(alpha.owners[0]).post(URL, PROPOSAL).json()['id']}/"
    officer = api_for(security)

    assert officer.post(f"{url}approve/").json()["approved_by"] == security.email
    assert officer.post(f"{url}approve/").status_code == 400
    assert api_for(beta.owners[0]).post(f"{url}tenants/beta/consent/").json()["state"] == "active"
    assert [each["state"] for each in officer.post(f"{url}end/").json()["tenants"]] == ["left", "left"]
    assert officer.post(f"{url}end/").status_code == 400
    assert {entry.tenant for entry in Entry.objects.filter(action="sharing.ended")} == {"alpha", "beta"}


def test_an_owner_learns_a_tenants_name_only_with_its_consent_and_never_its_people(api_for, client_for, alpha, beta):
    group = propose(alpha, beta)
    api, client = api_for(alpha.owners[0]), client_for(alpha.owners[0])

    def seen():
        paths = (group.get_absolute_url(), "/sharing-groups/")
        return "".join([api.get(URL).text, *(client.get(path).text for path in paths)])

    assert "Nightjar" not in seen()
    assert "Nothing matches." in client.get("/sharing-groups/?q=nightjar").text
    sharing.consent(beta.owners[0], group, beta)
    assert "Nightjar" in seen()
    assert "beta-owner" not in seen()


def test_only_security_is_told_why_another_tenant_may_not_share(client_for, security, alpha):
    secret = make_tenant("secret", sensitivity="confidential")

    group = propose(alpha, secret)

    assert "Confidential" not in client_for(alpha.owners[0]).get(group.get_absolute_url()).text
    assert "Confidential data may not share a cache." in client_for(security).get(group.get_absolute_url()).text
    with pytest.raises(ValidationError, match="may not share"):
        sharing.approve(security, group)
    with pytest.raises(ValidationError, match="may not share"):
        propose(secret, alpha)


@pytest.mark.parametrize("change", ["class", "pair"])
def test_the_policy_is_checked_again_at_the_last_consent(security, alpha, beta, change):
    group = propose(alpha, beta)
    sharing.approve(security, group)
    if change == "class":
        Tenant.objects.filter(slug="alpha").update(data_class=data_class("confidential"))
    else:
        sharing.separate(security, first=alpha, second=beta, kind="cache", reason="A deal.")

    with pytest.raises(ValidationError) as refusal:
        sharing.consent(beta.owners[0], group, beta)

    assert refusal.value.messages == ["The policy no longer permits this group. Security can see why on this page."]
    assert sharers() == []


@pytest.mark.parametrize(
    ("tenants", "refusal"),
    [
        (["alpha", "ALPHA"], "Name between 2 and 20"),
        (["alpha", "nobody"], "No tenant has the short name nobody."),
        (["beta", "nobody"], "Include a tenant that you own."),
    ],
)
def test_a_bad_proposal_is_refused(api_for, alpha, beta, tenants, refusal):
    assert refusal in api_for(alpha.owners[0]).post(URL, PROPOSAL | {"tenants": tenants}).json()["tenants"][0]


def test_someone_elses_group_does_not_exist(api_for, client_for, alpha, beta):
    url, outsider = propose(alpha, beta).get_absolute_url(), make_tenant("gamma").owners[0]
    api, client = api_for(outsider), client_for(outsider)

    assert api.get(URL).json()["count"] == 0
    assert {client.get(url).status_code, api.get(f"/api/v1{url}").status_code} == {404}
    for action in ("approve/", "end/", "tenants/gamma/consent/", "tenants/beta/leave/"):
        assert {client.post(url + action).status_code, api.post(f"/api/v1{url}{action}").status_code} == {404}


def test_nobody_acts_for_another(api_for, client_for, security, owner, alpha, beta):
    url = propose(alpha, beta).get_absolute_url()
    beta.memberships.create(user=owner, role="member")
    attempts = [
        *(
            (alpha.owners[0], url + action)
            for action in ("tenants/beta/consent/", "tenants/beta/leave/", "approve/", "end/")
        ),
        *((person, f"{url}tenants/beta/consent/") for person in (owner, security)),
    ]

    for person, path in attempts:
        assert {client_for(person).post(path).status_code, api_for(person).post(f"/api/v1{path}").status_code} == {403}
    assert api_for(owner).post(URL, {}).status_code == 403


def test_one_person_is_never_both_security_and_an_owner(security, alpha, beta):
    with pytest.raises(PermissionDenied):
        sharing.approve(security, propose(alpha, beta, by=security))

    group = propose(alpha, beta)
    sharing.approve(security, group)
    beta.memberships.create(user=security, role="owner")
    with pytest.raises(PermissionDenied):
        sharing.consent(security, group, beta)
    with pytest.raises(PermissionDenied):
        sharing.approve(security, propose(alpha, beta))


def test_declining_ends_a_proposal_for_good(security, alpha, beta):
    group = propose(alpha, beta, make_tenant("gamma"))

    sharing.leave(beta.owners[0], group, beta)

    assert len(told(alpha.owners[0], "beta has declined")) == 1
    with pytest.raises(ValidationError, match="takes no more consent"):
        sharing.approve(security, group)
    assert not Job.objects.filter(kind=SyncSharing.name).exists()


def test_a_tenant_is_in_one_group_at_a_time(security, alpha, beta):
    later = propose(make_tenant("gamma"), beta)
    start_group(alpha, beta)

    with pytest.raises(ValidationError, match="in a sharing group already"):
        sharing.approve(security, later)


def test_a_sharing_tenant_cannot_split_its_cache(alpha, beta):
    start_group(alpha, beta)

    with pytest.raises(ValidationError, match="must first leave the sharing group"):
        make_tenant("alpha", cache_mode="key")


def test_a_breach_leads_to_its_group_which_tells_only_staff_why(client_for, security, alpha, beta):
    url = start_group(alpha, beta).get_absolute_url()
    Separation.objects.create(first=alpha, second=beta, kind="cache", reason="Rivals")
    officer = client_for(security)

    assert f'href="{url}"' in officer.get("/breaches/").text
    assert "must never share a cache" in officer.get(url).text
    assert "must never share a cache" not in client_for(alpha.owners[0]).get(url).text
