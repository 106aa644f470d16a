import re

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import AccountLink, User
from apps.accounts.roles import Role
from apps.accounts.services.links import send_pending
from apps.accounts.services.people import ensure_invited, invite, reset_sign_in
from apps.accounts.services.sign_in import add_second_factor, use_link
from apps.audit.actions import Action
from apps.audit.models import Entry
from apps.notifications.models import Email, Notification
from tests.apps.accounts.helpers import (
    NEW_PASSWORD,
    PASSWORD,
    entries,
    shown,
    sign_in,
    signed_in_as,
    subjects,
    with_password,
)

pytestmark = pytest.mark.django_db

ACCEPT = {"name": "Grace", "password": PASSWORD}


def link_in(message):
    return re.search(r"http://\S+", message.get_content())[0]


def test_an_invitation_works_once_with_no_mail_server(client, client_for, administrator, security):
    form = {"email": "Grace@Example.com", "roles": ["finance"]}
    response = client_for(administrator).post(reverse("person-invite"), form)
    link = shown(response, "link")
    assert "no-store" in response["Cache-Control"]

    assert "grace@example.com" in client.get(link).text
    client.post(link, ACCEPT)

    assert signed_in_as(client) == "grace@example.com"
    assert User.objects.get(name="Grace").roles == ["finance"]
    assert Client().get(link).status_code == 404
    assert subjects(security) == ["grace@example.com is invited with the role finance"]
    assert entries(Action.INVITATION_ACCEPTED)[0].details == {"link_shown_to": administrator.email}
    assert not Email.objects.exists()


def test_no_link_is_stored_and_using_one_voids_the_other(client, administrator, mailbox):
    mailbox.start()
    shown_link = invite(administrator, email="grace@example.com").link
    send_pending()
    mailed_link = link_in(mailbox.messages[0])

    stored = str([list(model.objects.values()) for model in (AccountLink, Email, Notification, Entry)])
    assert shown_link.split("/")[-2] not in stored
    assert mailed_link.split("/")[-2] not in stored

    client.post(mailed_link, ACCEPT)
    assert entries(Action.INVITATION_ACCEPTED)[0].details == {"link_shown_to": ""}
    assert Client().get(shown_link).status_code == 404


def test_an_invitation_accepted_before_it_is_sent_is_not_sent(client, administrator, mailbox):
    client.post(invite(administrator, email="grace@example.com").link, ACCEPT)
    mailbox.start()
    assert send_pending() == 0


def test_an_invitation_expires(client, administrator):
    link = invite(administrator, email="grace@example.com").link
    AccountLink.objects.update(expires_at=timezone.now())
    assert client.post(link, ACCEPT).status_code == 404
    with pytest.raises(ValidationError, match="run out"):
        use_link(link.split("/")[-2], password=PASSWORD)


def test_an_address_that_is_taken_gives_no_link(client_for, administrator, security):
    response = client_for(administrator).post(reverse("person-invite"), {"email": security.email.upper()})
    assert "Someone has this address already." in response.text
    assert not AccountLink.objects.exists()


def test_only_an_administrator_gets_a_link(security, owner):
    with pytest.raises(PermissionDenied):
        invite(security, email="grace@example.com")
    with pytest.raises(PermissionDenied):
        reset_sign_in(security, owner, "Lost phone")


def test_ensuring_an_invitation_twice_sends_one(owner, mailbox):
    user = ensure_invited(owner, " Grace@Example.com")
    assert ensure_invited(owner, "grace@example.com") == user
    assert (user.roles, user.has_usable_password()) == ([], False)
    mailbox.start()
    send_pending()
    assert mailbox.recipients == ["grace@example.com"]


def test_a_reset_ends_every_old_way_in_and_is_announced(client_for, api_for, administrator, security, auditor):
    user = with_password("lost@example.com", Role.SECURITY)
    add_second_factor(user, "A" * 32)
    session, token = client_for(user), api_for(user)

    response = client_for(administrator).post(reverse("person-reset", args=[user.pk]), {"reason": "Lost phone"})

    assert [signed_in_as(way) for way in (session, token, sign_in(user.email)[0])] == [None] * 3
    assert "Your sign-in was reset" in subjects(user)
    assert subjects(security) == subjects(auditor) == ["A link to the account of lost@example.com was issued"]
    assert entries(Action.SIGN_IN_RESET)[0].details["reason"] == "Lost phone"
    browser = Client()
    browser.post(shown(response, "link"), ACCEPT)
    assert signed_in_as(browser) == user.email


def test_an_administrator_cannot_reset_their_own_sign_in(api_for, administrator):
    url = reverse("api:person-reset-sign-in", args=[administrator.pk])
    response = api_for(administrator).post(url, {"reason": "To get a password"})
    assert response.status_code == 400
    assert not AccountLink.objects.exists()


def test_a_forgotten_password_is_reset_by_e_mail(client, client_for, api_for, mailbox):
    user = with_password("grace@example.com")
    session, token = client_for(user), api_for(user)
    client.post(reverse("account_reset_password"), {"email": "GRACE@example.com"})
    assert signed_in_as(session) == user.email
    mailbox.start()
    send_pending()

    client.post(link_in(mailbox.messages[0]), {"password": NEW_PASSWORD})

    assert signed_in_as(client) == signed_in_as(sign_in(user.email, NEW_PASSWORD)[0]) == user.email
    assert [signed_in_as(way) for way in (session, token, sign_in(user.email)[0])] == [None] * 3


def test_a_reset_by_e_mail_still_asks_for_the_second_factor(client, mailbox):
    user = with_password("grace@example.com")
    add_second_factor(user, "A" * 32)
    client.post(reverse("account_reset_password"), {"email": user.email})
    mailbox.start()
    send_pending()

    response = client.post(link_in(mailbox.messages[-1]), {"password": NEW_PASSWORD})

    assert response.url == reverse("mfa_authenticate")
    assert signed_in_as(client) is None


@pytest.mark.parametrize(("email", "queued"), [("grace@example.com", 3), ("nobody@example.com", 0)])
def test_asking_for_resets_is_limited_and_tells_nothing_of_the_account(client, mailbox, email, queued):
    with_password("grace@example.com")
    answers = [client.post(reverse("account_reset_password"), {"email": email}) for _ in range(4)]
    assert [answer.status_code for answer in answers] == [302, 302, 302, 200]
    assert "Too many links" in answers[-1].text
    assert Email.objects.count() == queued


def test_without_a_mail_server_the_reset_page_says_whom_to_ask(client):
    assert "Ask an administrator" in client.get(reverse("account_reset_password")).text


@pytest.mark.parametrize(("name", "advice"), [("account-link", "ask for a new link"), ("setup", "prints a new link")])
def test_a_dead_link_says_how_to_get_another(db, client, name, advice):
    reply = client.get(reverse(name, args=["spent"]))

    assert (reply.status_code, advice in reply.text) == (404, True)
