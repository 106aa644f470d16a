import pytest
from django.core.exceptions import ValidationError
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from apps.accounts.models import Identity
from apps.accounts.roles import Role
from apps.accounts.services.people import deactivate, invite, reactivate, set_roles
from apps.accounts.services.sign_in import add_second_factor
from apps.audit.actions import Action
from tests.apps.accounts.helpers import code_for, entries, sign_in, signed_in_as, subjects, with_password
from tests.support.factories import make_user

pytestmark = pytest.mark.django_db


def test_a_role_change_is_audited_and_announced(client_for, administrator, security, owner):
    client_for(administrator).post(reverse("person-roles", args=[owner.pk]), {"roles": ["security"]})

    owner.refresh_from_db()
    assert owner.roles == ["security"]
    (entry,) = entries(Action.ROLES_CHANGED)
    assert (entry.actor, entry.details["before"], entry.details["given"]) == (
        administrator.email,
        [],
        ["security"],
    )
    assert subjects(security) == ["owner@example.com now has the role security, and had no role"]


def test_someone_who_loses_the_security_role_is_told(administrator, security):
    set_roles(administrator, security, [])
    assert subjects(security) == ["You now have no role, and had the role security"]


def test_saving_the_same_roles_changes_nothing(administrator, security):
    set_roles(administrator, security, [Role.SECURITY])
    assert entries(Action.ROLES_CHANGED) == []


def test_an_unknown_role_is_refused(administrator, owner):
    with pytest.raises(ValidationError, match="root is not a role"):
        set_roles(administrator, owner, ["root"])


def test_the_last_administrator_stays(api_for, administrator):
    other = make_user("other@example.com", Role.ADMINISTRATOR)
    deactivate(administrator, other, "Left")
    api = api_for(administrator)

    for response in (
        api.put(reverse("api:person-roles", args=[administrator.pk]), {"roles": []}),
        api.post(reverse("api:person-deactivate", args=[administrator.pk]), {"reason": "Leaving"}),
    ):
        assert "no administrator" in response.json()["non_field_errors"][0]
    assert api.get(reverse("api:me")).json()["roles"] == ["administrator"]


def test_two_administrators_cannot_deactivate_each_other_at_once(administrator):
    other = make_user("other@example.com", Role.ADMINISTRATOR)
    as_loaded_before = make_user(other.email)
    deactivate(administrator, other, "First")
    with pytest.raises(ValidationError, match="no administrator"):
        deactivate(as_loaded_before, administrator, "Second")


def test_deactivation_ends_sessions_and_tokens_for_good(client_for, api_for, administrator):
    user = with_password("leaver@example.com")
    used_meanwhile, left_alone, token = client_for(user), client_for(user), api_for(user)
    admin = client_for(administrator)

    admin.post(reverse("person-deactivate", args=[user.pk]), {"reason": "Left"})
    assert (signed_in_as(used_meanwhile), signed_in_as(token)) == (None, None)
    client, response = sign_in(user.email)
    assert "deactivated" in client.get(response.url).text

    admin.post(reverse("person-reactivate", args=[user.pk]), {"reason": "Came back"})
    assert [signed_in_as(way) for way in (used_meanwhile, left_alone, token)] == [None] * 3
    assert signed_in_as(sign_in(user.email)[0]) == user.email


def test_the_api_deactivates_and_reactivates(api_for, administrator, owner):
    api, names = api_for(administrator), ("api:person-deactivate", "api:person-reactivate")

    states = [api.post(reverse(name, args=[owner.pk]), {"reason": "Leave"}).json()["state"] for name in names]

    assert states == ["deactivated", "invited"]


def test_a_sign_in_begun_before_deactivation_does_not_wake_up(administrator):
    user = with_password("leaver@example.com")
    add_second_factor(user, "A" * 32)
    client, response = sign_in(user.email)
    deactivate(administrator, user, "Left")
    client.post(response.url, {"code": code_for("A" * 32)})
    reactivate(administrator, user, "Came back")
    assert signed_in_as(client) is None


def test_deactivation_voids_an_invitation_and_happens_once(client, administrator):
    invitation = invite(administrator, email="new@example.com")
    deactivate(administrator, invitation.user, "Wrong address")
    with pytest.raises(ValidationError, match="nothing was changed"):
        deactivate(administrator, invitation.user, "Twice")
    reactivate(administrator, invitation.user, "Right after all")
    assert client.get(invitation.link).status_code == 404


def test_security_looks_at_people_and_cannot_change_them(client_for, api_for, security, finance):
    client, api = client_for(security), api_for(security)
    assert finance.email in client.get(reverse("person", args=[finance.pk])).text
    for name in ("person-roles", "person-deactivate", "person-reactivate", "person-reset"):
        assert client.post(reverse(name, args=[finance.pk]), {"reason": "x"}).status_code == 403
    assert api.post(reverse("api:person-list"), {"email": "new@example.com"}).status_code == 403
    assert client_for(finance).get(reverse("people")).status_code == 403
    assert api_for(finance).get(reverse("api:person-list")).status_code == 403


def test_the_api_invites_and_filters(client, api_for, administrator):
    api, url = api_for(administrator), reverse("api:person-list")
    response = api.post(url, {"email": "new@example.com", "roles": ["auditor"]})
    assert response.status_code == 201
    assert client.get(response.json()["link"]).status_code == 200
    assert api.get(url, {"role": "auditor", "state": "invited"}).json()["results"] == [response.json()["person"]]
    assert api.post(url, {"email": "typo@example.com", "role": "auditor"}).status_code == 400


def test_the_list_exports_names_as_text(client_for, administrator):
    invite(administrator, email="new@example.com", name="=1+1", roles=["auditor", "finance"])
    text = client_for(administrator).get(reverse("people"), {"export": "csv", "q": "new@"}).text
    assert text.splitlines()[1].startswith('new@example.com,\'=1+1,"Auditor, Finance",Invited')


@pytest.mark.parametrize("name", ["people", "api:person-list"])
def test_the_list_takes_a_constant_number_of_queries(client_for, django_assert_num_queries, administrator, name):
    client = client_for(administrator)
    with CaptureQueriesContext(connection) as few:
        client.get(reverse(name))
    expected = len(few)
    for number in range(5):
        user = make_user(f"person{number}@example.com")
        Identity.objects.create(user=user, issuer="https://idp.example", subject=str(number))
        add_second_factor(user, "A" * 32)
    with django_assert_num_queries(expected):
        assert "person4@example.com" in client.get(reverse(name)).text
