from functools import partial

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from apps.accounts.models import AccountLink, Identity, User
from apps.accounts.services.people import add_person, deactivate
from apps.audit.actions import Action
from apps.common.permissions import SYSTEM
from apps.tenants.models import Tenant, TenantState
from apps.tenants.services.members import (
    add_group,
    follow_member_groups,
    remove_group,
    remove_member,
    set_member,
    transfer_ownership,
)
from tests.apps.accounts.helpers import entries, subjects
from tests.support.factories import make_tenant, make_user

ADA = "ada@example.com"


@pytest.fixture
def tenant(owner):
    return make_tenant("alpha", owner=owner)


def url(name, *args):
    return reverse(name, args=["alpha", *args])


def roles(tenant):
    return dict(tenant.memberships.values_list("user__email", "role"))


def arrive_in(*groups):
    user = make_user(ADA)
    Identity.objects.create(user=user, issuer="https://idp.example", subject="ada", groups=list(groups))
    follow_member_groups(SYSTEM, user, groups)
    return user


def test_an_owner_adds_a_newcomer_and_sees_no_link(client_for, tenant, owner):
    form = {"email": "Ada@Example.com", "role": "member"}
    page = client_for(owner).post(url("tenant-member-add"), form, follow=True).text

    assert roles(tenant)[ADA] == "member"
    assert "ask an administrator for their invitation link" in page
    assert not AccountLink.objects.exists()
    assert subjects(make_user(ADA)) == ["You are now a member of Alpha"]
    assert [(entry.actor, entry.tenant) for entry in entries(Action.MEMBER_SET)] == [(owner.email, "alpha")]


def test_members_look_and_outsiders_find_nothing(client_for, api_for, tenant, owner, finance):
    member = set_member(owner, tenant, email=ADA, role="member").user
    outsider, body = make_user("outsider@example.com"), {"email": ADA, "role": "owner"}
    for user, looking, changing in ((member, 200, 403), (finance, 200, 403), (outsider, 404, 404)):
        client, api = client_for(user), api_for(user)
        assert client.get(url("tenant-members")).status_code == looking
        assert api.get(url("api:tenant-members")).status_code == looking
        assert client.post(url("tenant-member-add"), body).status_code == changing
        assert client.post(url("tenant-member-remove", owner.pk)).status_code == changing
        assert api.post(url("api:tenant-members"), body).status_code == changing
        assert api.post(url("api:tenant-transfer"), {"email": ADA}).status_code == changing
    with pytest.raises(PermissionDenied):
        set_member(member, tenant, **body)


def test_owners_hear_of_a_new_owner(tenant, owner, security):
    set_member(security, tenant, email=security.email, role="owner")
    assert subjects(owner)[-1] == "security@example.com is now an owner of Alpha"


def test_a_removed_member_loses_sight_of_the_tenant(api_for, tenant, owner):
    api = api_for(owner)
    added = api.post(url("api:tenant-members"), {"email": ADA}).json()
    theirs = api_for(make_user(ADA))
    assert theirs.get(url("api:tenant-members")).json()["results"][-1] == added

    assert api.delete(url("api:tenant-member", added["id"])).status_code == 204

    assert theirs.get(url("api:tenant-members")).status_code == 404
    assert entries(Action.MEMBER_REMOVED)[0].details == {"email": ADA, "before": "member"}


def test_the_last_owner_stays_and_deactivated_or_group_owners_do_not_count(tenant, owner):
    deactivate(SYSTEM, set_member(owner, tenant, email="gone@example.com", role="owner").user, "Left")
    add_group(SYSTEM, tenant, group="leads", role="owner")
    arrive_in("leads")
    with pytest.raises(ValidationError, match="needs an owner"):
        remove_member(owner, tenant, owner)
    with pytest.raises(ValidationError, match="needs an owner"):
        set_member(owner, tenant, email=owner.email, role="member")


def test_an_owner_leaves_once_there_is_another(client_for, tenant, owner):
    ada = set_member(owner, tenant, email=ADA, role="member").user
    client = client_for(owner)
    client.post(url("tenant-member-role", ada.pk), {"role": "owner"})
    assert client.post(url("tenant-member-remove", owner.pk)).url == reverse("tenants")
    assert roles(tenant) == {ADA: "owner"}


def test_removing_a_member_or_a_group_is_confirmed_first(client_for, tenant, owner):
    group = add_group(SYSTEM, tenant, group="team", role="member")
    arrive_in("team")
    bob = set_member(owner, tenant, email="bob@example.com", role="member").user
    client = client_for(owner)
    for address, email in (
        (url("tenant-member-remove", bob.pk), bob.email),
        (url("tenant-group-remove", group.pk), ADA),
    ):
        assert f'href="{address}"' in client.get(url("tenant-members")).text
        assert "being a member at once" in client.get(address).text
        assert email in roles(tenant)
        client.post(address)
        assert email not in roles(tenant)


def test_members_are_filtered_and_exported(client_for, tenant, owner):
    add_group(SYSTEM, tenant, group="team", role="member")
    arrive_in("team")
    exported = client_for(owner).get(url("tenant-members"), {"role": "member", "export": "csv"})
    assert exported.getvalue().decode("utf-8-sig").splitlines() == [
        "E-mail address,Name,Role,State",
        f'{ADA},,"Member, through a group",Invited',
    ]


def test_an_address_in_full_width_letters_makes_no_second_account(tenant, owner):
    lookalike = "ada@\N{FULLWIDTH LATIN SMALL LETTER E}xample.com"
    ada = set_member(owner, tenant, email=ADA, role="member").user
    assert set_member(owner, tenant, email=lookalike, role="owner").user == ada
    with pytest.raises(ValidationError, match="has this address already"):
        add_person(SYSTEM, email=lookalike)


def test_an_administrator_is_told_how_many_tenants_would_lose_their_last_owner(client_for, tenant, owner):
    set_member(owner, tenant, email=ADA, role="member")
    set_member(owner, make_tenant("beta", owner=owner), email=ADA, role="owner")
    client = client_for(make_user("admin@example.com", "administrator"))
    page = client.get(reverse("person-deactivate", args=[owner.pk])).text
    assert "only active owner of 1 tenant." in page
    assert tenant.name not in page


def test_security_transfers_a_tenant_whose_owner_has_left(client_for, tenant, owner, security):
    deactivate(SYSTEM, owner, "Left")
    client = client_for(security)
    assert "no active owner" in client.get(url("tenant-members")).text
    assert "no active owner" not in client.post(url("tenant-transfer"), {"email": ADA}, follow=True).text

    assert roles(tenant) == {owner.email: "member", ADA: "owner"}
    assert entries(Action.OWNERSHIP_TRANSFERRED)[0].details == {"to": ADA, "former": [owner.email]}
    with pytest.raises(ValidationError, match="already"):
        transfer_ownership(security, tenant, email=ADA)


def test_bad_input_changes_nothing(api_for, tenant, owner, finance):
    deactivate(SYSTEM, finance, "Left")
    assert "deactivated" in api_for(owner).post(url("api:tenant-transfer"), {"email": finance.email}).text
    with pytest.raises(ValidationError, match="owner or member"):
        set_member(owner, tenant, email=ADA, role="boss")
    assert roles(tenant) == {owner.email: "owner"}
    assert not User.objects.filter(email=ADA).exists()


def test_members_still_read_an_offboarded_tenant(client_for, tenant, owner):
    member = set_member(owner, tenant, email=ADA, role="member").user
    Tenant.objects.update(state=TenantState.OFFBOARDED)
    assert owner.email in client_for(member).get(url("tenant-members")).text


def test_what_a_group_gives_is_removed_only_with_the_group(api_for, tenant, owner):
    api = api_for(owner)
    mapping = {"group": "team", "role": "member"}
    group = api_for(make_user("security@example.com", "security")).post(url("api:tenant-member-groups"), mapping).json()
    ada = arrive_in("team")
    set_member(owner, tenant, email=ADA, role="owner")

    remove_member(owner, tenant, ada)
    assert roles(tenant)[ADA] == "member"
    with pytest.raises(ValidationError, match="through a group"):
        remove_member(owner, tenant, ada)

    api.delete(url("api:tenant-member-group", group["id"]))
    assert ADA not in roles(tenant)


def test_removing_a_group_leaves_what_another_gives_and_never_more(tenant, owner):
    leads = add_group(SYSTEM, tenant, group="leads", role="owner")
    team = add_group(SYSTEM, tenant, group="team", role="member")
    arrive_in("leads", "team")
    remove_group(owner, leads)
    assert roles(tenant)[ADA] == "member"

    add_group(SYSTEM, tenant, group="leads", role="owner")
    remove_group(owner, team)
    assert roles(tenant)[ADA] == "member"


def test_one_tenants_group_is_not_removed_through_another(client_for, tenant, owner):
    theirs = add_group(SYSTEM, make_tenant("beta"), group="team", role="member")
    assert client_for(owner).post(url("tenant-group-remove", theirs.pk)).status_code == 404


@pytest.mark.parametrize("name", ["tenant-members", "api:tenant-members"])
def test_the_list_takes_a_constant_number_of_queries(client_for, django_assert_num_queries, tenant, owner, name):
    client = client_for(owner)
    with CaptureQueriesContext(connection) as few:
        client.get(url(name))
    expected = len(few)
    for number in range(5):
        set_member(owner, tenant, email=f"person{number}@example.com", role="member")
    with django_assert_num_queries(expected):
        assert "person4@example.com" in client.get(url(name)).text


def test_an_owner_cannot_disqualify_a_reviewer_by_making_them_an_owner(tenant, owner, security):
    for act in (partial(set_member, role="owner"), transfer_ownership):
        with pytest.raises(ValidationError, match="only security can add them"):
            act(owner, tenant, email=security.email)

    assert set_member(security, tenant, email=security.email, role="owner").role == "owner"


def test_the_only_owner_is_not_offered_for_removal(owner, client_for):
    tenant, link = make_tenant(owner=owner), f"/members/{owner.pk}/remove/"
    assert link not in client_for(owner).get("/tenants/alpha/members/").text

    tenant.memberships.create(user=make_user("second@example.com"), role="owner")

    assert link in client_for(owner).get("/tenants/alpha/members/").text
