import json
from io import StringIO

import pytest
from django.core.exceptions import ValidationError
from django.core.management import CommandError, call_command

from apps.accounts.models import Identity, SetupLink, User
from apps.accounts.roles import Role
from apps.accounts.services.people import deactivate
from apps.accounts.services.sign_in import add_second_factor, create_first_administrator, issue_setup_link
from apps.audit.actions import Action
from tests.apps.accounts.helpers import PASSWORD, entries, signed_in_as, subjects
from tests.support.factories import make_user

pytestmark = pytest.mark.django_db

FIRST = {"name": "Ada", "email": "Ada@Example.com", "password": PASSWORD}


def recover(email):
    output = StringIO()
    call_command("recover_admin", email, "--json", stdout=output)
    return json.loads(output.getvalue())["link"]


def test_the_setup_link_makes_one_administrator_and_signs_them_in(client):
    link = issue_setup_link()
    secret = link.split("/")[-2]
    assert secret not in str(list(SetupLink.objects.values()))
    assert client.get(link).status_code == 200

    client.post(link, FIRST)

    assert signed_in_as(client) == "ada@example.com"
    assert User.objects.get().given_roles == ["administrator", "finance", "operator", "security"]
    assert client.get(link).status_code == 404
    assert issue_setup_link() is None
    with pytest.raises(ValidationError, match="has been used"):
        create_first_administrator(secret, **FIRST | {"email": "second@example.com"})


def test_a_new_setup_link_voids_the_last(client):
    old, new = issue_setup_link(), issue_setup_link()
    assert (client.get(old).status_code, client.get(new).status_code) == (404, 200)


def test_a_weak_password_does_not_use_up_the_setup_link(client):
    link = issue_setup_link()
    response = client.post(link, FIRST | {"password": "short"})
    assert "too short" in response.text
    assert 'value="Ada"' in response.text
    assert client.post(link, FIRST).status_code == 302


def test_recovery_adds_an_administrator_and_voids_the_setup_link(client, security):
    setup_link = issue_setup_link()
    client.post(recover("new@example.com"), {"name": "New", "password": PASSWORD})

    assert signed_in_as(client) == "new@example.com"
    assert User.objects.get(email="new@example.com").roles == ["administrator"]
    assert client.get(setup_link).status_code == 404
    assert entries(Action.ACCESS_RECOVERED)[0].actor.startswith("command line")
    assert "Administrator access was recovered as new@example.com" in subjects(security)


def test_recovery_clears_everything_that_kept_someone_out(client, administrator):
    user = make_user("stuck@example.com", Role.FINANCE)
    Identity.objects.create(user=user, issuer="https://gone.example", subject="1")
    add_second_factor(user, "A" * 32)
    deactivate(administrator, user, "Left")

    client.post(recover(user.email), {"name": "Stuck", "password": PASSWORD})

    assert signed_in_as(client) == user.email
    user.refresh_from_db()
    assert user.roles == ["administrator", "finance"]


def test_recovery_refuses_what_is_not_an_address():
    with pytest.raises(CommandError, match="valid email") as raised:
        recover("nobody")
    assert raised.value.returncode == 2
