import pytest
from allauth.mfa.models import Authenticator
from django.contrib.sessions.models import Session
from django.urls import reverse

from apps.accounts.roles import Role
from apps.accounts.services.sign_in import add_second_factor, set_sign_in_policy
from apps.audit.actions import Action
from tests.apps.accounts.helpers import (
    NEW_PASSWORD,
    PASSWORD,
    code_for,
    entries,
    shown,
    sign_in,
    signed_in_as,
    with_password,
)

pytestmark = pytest.mark.django_db

KEY = "JBSWY3DPEHPK3PXPJBSWY3DPEHPK3PXP"


@pytest.fixture
def grace():
    return with_password("grace@example.com", Role.SECURITY)


def enrol(client, password=PASSWORD):
    key = shown(client.get(reverse("second-factor-add")), "key")
    return key, client.post(reverse("second-factor-add"), {"code": code_for(key), "current_password": password})


def sign_in_with_code(user, code):
    client, response = sign_in(user.email)
    assert signed_in_as(client) is None
    return client, client.post(response.url, {"code": code})


def test_sign_ins_and_wrong_passwords_are_audited(grace):
    assert signed_in_as(sign_in("GRACE@example.com")[0]) == grace.email
    assert signed_in_as(sign_in(grace.email, "wrong")[0]) is None
    assert signed_in_as(sign_in("nobody@example.com")[0]) is None
    assert [entry.actor for entry in entries(Action.SIGNED_IN)] == [grace.email]
    assert [entry.target for entry in entries(Action.SIGN_IN_REFUSED)] == [grace.email]


def test_five_wrong_passwords_lock_the_account_from_any_address_or_host(grace):
    for attempt in range(5):
        sign_in(grace.email, "wrong", REMOTE_ADDR=f"127.0.1.{attempt}", HTTP_HOST=f"testserver:{9000 + attempt}")
    client, response = sign_in(grace.email)
    assert "Too many failed login attempts" in response.text
    assert signed_in_as(client) is None


def test_there_is_no_sign_up(client):
    assert client.get("/accounts/signup/").status_code == 404


def test_changing_the_password_needs_the_old_one_and_ends_other_sessions(client_for, grace):
    here, elsewhere = client_for(grace), client_for(grace)
    url = reverse("password-change")
    assert "not your password" in here.post(url, {"current_password": "wrong", "password": NEW_PASSWORD}).text

    here.post(url, {"current_password": PASSWORD, "password": NEW_PASSWORD})

    assert (signed_in_as(here), signed_in_as(elsewhere)) == (grace.email, None)
    assert signed_in_as(sign_in(grace.email, NEW_PASSWORD)[0]) == grace.email
    assert len(entries(Action.PASSWORD_CHANGED)) == 1


def test_a_second_factor_is_stored_encrypted_and_ends_other_sessions(client_for, grace):
    here, elsewhere = client_for(grace), client_for(grace)
    key, response = enrol(here)

    codes = shown(response, "codes").split()
    assert len(codes) == 10
    sessions = [session.get_decoded() for session in Session.objects.all()]
    stored = str([*Authenticator.objects.values_list("data"), *sessions])
    assert not [secret for secret in (key, *codes) if secret in stored]
    assert (signed_in_as(here), signed_in_as(elsewhere)) == (grace.email, None)
    assert signed_in_as(sign_in_with_code(grace, code_for(key))[0]) == grace.email


def test_adding_a_second_factor_needs_the_password_and_keeps_the_key(client_for, grace):
    key, response = enrol(client_for(grace), password="wrong")
    assert shown(response, "key") == key
    assert not grace.has_second_factor


@pytest.mark.parametrize("kind", ["app", "recovery"])
def test_a_code_works_once(grace, kind):
    recovery_codes = add_second_factor(grace, KEY)
    code = code_for(KEY) if kind == "app" else recovery_codes[0]
    assert signed_in_as(sign_in_with_code(grace, code)[0]) == grace.email
    assert signed_in_as(sign_in_with_code(grace, code)[0]) is None


def test_a_sign_in_with_no_code_gets_no_further_and_can_be_given_up(grace):
    add_second_factor(grace, KEY)
    client, response = sign_in(grace.email)
    assert "This field is required" in client.post(response.url, {"code": ""}).text
    assert signed_in_as(client) is None
    assert 'name="password"' in client.post(reverse("account_logout"), follow=True).text


def test_guessing_codes_is_limited(grace):
    add_second_factor(grace, KEY)
    client, response = sign_in(grace.email)
    for _ in range(5):
        client.post(response.url, {"code": "1"})
    assert "Too many failed login attempts" in client.post(response.url, {"code": code_for(KEY)}).text


def test_a_changed_secret_key_is_explained(settings, grace):
    add_second_factor(grace, KEY)
    settings.SECRET_KEY = "another"
    assert "secret key has changed" in sign_in_with_code(grace, code_for(KEY))[1].text


def test_new_recovery_codes_replace_the_old(client_for, grace):
    old = add_second_factor(grace, KEY)
    client = client_for(grace)
    new = shown(client.post(reverse("recovery-codes"), {"code": old[0]}), "codes").split()
    assert signed_in_as(sign_in_with_code(grace, old[1])[0]) is None
    assert signed_in_as(sign_in_with_code(grace, new[0])[0]) == grace.email
    assert "9 recovery codes left" in client.get(reverse("account")).text


def test_removing_the_second_factor_takes_a_code(client_for, grace):
    add_second_factor(grace, KEY)
    client = client_for(grace)
    client.post(reverse("second-factor-remove"), {"code": "1"})
    assert grace.has_second_factor
    client.post(reverse("second-factor-remove"), {"code": code_for(KEY)})
    assert not grace.has_second_factor
    assert len(entries(Action.SECOND_FACTOR_REMOVED)) == 1


def test_the_policy_holds_staff_on_every_path_until_they_enrol(client_for, api_for, administrator, grace):
    client, token = client_for(grace), api_for(grace)
    client_for(administrator).post(reverse("sign-in-policy"), {"require_second_factor": "on", "token_lapse_days": 30})

    assert client.get(reverse("people")).url == reverse("second-factor-add")
    assert client.post(reverse("token-create"), {"name": "x", "days": 1}).url == reverse("second-factor-add")
    for way in (client, token):
        response = way.get(reverse("api:me"))
        assert response.status_code == 403
        assert "second factor" in response.json()["detail"]

    enrol(client)
    assert signed_in_as(client) == signed_in_as(token) == grace.email


def test_the_policy_leaves_people_with_no_role_or_no_password_alone(client_for, administrator):
    set_sign_in_policy(administrator, require_second_factor=True)
    for user in (with_password("owner@example.com"), administrator):
        assert signed_in_as(client_for(user)) == user.email


def test_the_policy_is_changed_by_administrators_and_audited(api_for, administrator, security):
    url = reverse("api:sign-in-policy")
    assert api_for(security).patch(url, {"admit_everyone": True}).status_code == 403
    assert api_for(administrator).patch(url, {"token_lapse_days": 0}).status_code == 400

    api_for(administrator).patch(url, {"token_lapse_days": 7})

    assert api_for(security).get(url).json() == {
        "require_second_factor": False,
        "admit_everyone": False,
        "token_lapse_days": 7,
    }
    assert entries(Action.SIGN_IN_POLICY_CHANGED)[0].details == {"changes": {"token_lapse_days": [30, 7]}}


def test_what_the_database_holds_of_a_session_signs_nobody_in_and_goes_at_sign_out(owner, client_for, client):
    browser = client_for(owner)
    cookie = browser.cookies["tenancy_session"].value

    client.cookies["tenancy_session"] = Session.objects.get().pk
    assert (client.get("/account/").status_code, browser.get("/account/").status_code) == (302, 200)

    browser.post("/accounts/logout/")
    client.cookies["tenancy_session"] = cookie
    assert client.get("/account/").status_code == 302
