"""Against a real OpenID Connect provider in its own process."""

import subprocess
import sys
import time
from datetime import timedelta

import pytest
import requests
from django.apps import apps
from django.core.exceptions import ValidationError
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from apps.accounts.claims import read_claims
from apps.accounts.models import GroupRole, Identity, User
from apps.accounts.roles import Role
from apps.accounts.services.people import (
    deactivate,
    ensure_invited,
    invite,
    map_group,
    reset_sign_in,
    set_roles,
    unmap_group,
)
from apps.accounts.services.sign_in import add_second_factor, set_sign_in_policy
from apps.audit.actions import Action
from apps.common.permissions import SYSTEM
from apps.notifications.models import Email
from apps.tenants.services.members import add_group, set_member
from tenancy_admin.settings.connections import identity_providers
from tests.apps.accounts.helpers import (
    PASSWORD,
    code_for,
    config,
    entries,
    sign_in,
    signed_in_as,
    subjects,
    with_password,
)
from tests.support.factories import make_tenant, make_user
from tests.support.servers import free_port

pytestmark = pytest.mark.django_db

ADA = "ada@example.com"


class Provider:
    def __init__(self, url):
        self.url = url
        self.http = requests.Session()
        self.http.trust_env = False

    def is_up(self):
        try:
            return self.http.get(self.url, timeout=5).ok
        except requests.RequestException:
            return False

    def authorize(self, redirect, subject="ada", **claims):
        """Does what a person does at the provider, and returns the URL that it sends them back to."""
        claims = {"email": ADA, "email_verified": True, "name": "Ada"} | claims
        self.http.put(f"{self.url}/users/{subject}", json=claims, timeout=30).raise_for_status()
        form = {"sub": subject}
        return self.http.post(redirect.url, form, allow_redirects=False, timeout=30).headers["Location"]

    def sign_on(self, start=None, **claims):
        client = Client()
        return client, client.get(self.authorize(client.post(reverse("single-sign-on-start"), start), **claims))


def use_issuer(settings, url):
    settings.OIDC_ISSUER = url
    settings.SOCIALACCOUNT_PROVIDERS = identity_providers(
        config(oidc_issuer=url, oidc_client_id="portal", oidc_client_secret="secret")
    )


@pytest.fixture(scope="module")
def provider_process(tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("provider") / "log"
    command = [sys.executable, "-m", "oidc_provider_mock", "--host", "127.0.0.1", "--port", str(port)]
    provider = Provider(f"http://127.0.0.1:{port}")
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            while not provider.is_up():
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield provider
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def provider(provider_process, settings, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    use_issuer(settings, provider_process.url)
    return provider_process


def ada():
    return User.objects.get(email=ADA)


def places():
    return dict(ada().memberships.values_list("tenant__slug", "role"))


def assert_refused(attempt, message):
    client, response = attempt
    assert response.status_code == 403
    assert message in response.text
    assert signed_in_as(client) is None


def test_groups_give_and_take_roles_and_leave_what_was_given_by_hand(provider, administrator, auditor):
    map_group(administrator, group="sec", role=Role.SECURITY)
    map_group(administrator, group="fin", role=Role.FINANCE)
    first_session, _ = provider.sign_on(groups=["sec", "fin", "unmapped"])
    assert signed_in_as(first_session) == ADA
    assert (ada().name, ada().roles) == ("Ada", ["finance", "security"])
    set_roles(administrator, ada(), [Role.FINANCE])

    provider.sign_on(groups=[])

    assert first_session.get(reverse("api:me")).json()["roles"] == ["finance"]
    assert entries(Action.ROLES_CHANGED)[-1].actor == "identity provider"
    assert subjects(auditor)[-1] == f"{ADA} now has the role finance, and had the roles finance, security"


def test_groups_give_and_take_membership_and_leave_what_was_given_by_hand(provider):
    alpha, beta = make_tenant("alpha"), make_tenant("beta")
    add_group(SYSTEM, alpha, group="team", role="member")
    add_group(SYSTEM, beta, group="team", role="owner")
    set_member(SYSTEM, beta, email=ADA, role="member")

    provider.sign_on(groups=["team"])
    assert places() == {"alpha": "member", "beta": "owner"}

    provider.sign_on(groups=[])
    assert places() == {"beta": "member"}


def test_removing_a_mapping_takes_its_role_at_once_and_gives_no_other(provider, client_for, administrator):
    client = client_for(administrator)
    client.post(reverse("group-map"), {"group": "sec", "role": "security"})
    provider.sign_on(groups=["sec"])
    assert ada().roles == ["security"]
    map_group(administrator, group="sec", role=Role.FINANCE)

    client.post(reverse("group-unmap", args=[GroupRole.objects.get(role="security").pk]))

    assert ada().roles == []


def test_the_mapping_that_gives_the_last_administrator_stays(provider):
    mapping = map_group(SYSTEM, group="admins", role=Role.ADMINISTRATOR)
    provider.sign_on(groups=["admins"])
    with pytest.raises(ValidationError, match="no administrator"):
        unmap_group(ada(), mapping)
    assert ada().roles == ["administrator"]


def test_the_api_maps_groups_for_administrators(api_for, administrator, security):
    api, url, body = (
        api_for(administrator),
        reverse("api:group-mapping-list"),
        {"group": "sec", "role": "security"},
    )
    assert api_for(security).post(url, body).status_code == 403
    made = api.post(url, body).json()
    assert api.post(url, body).json() == {"group": ["This group has that role already."]}
    assert api_for(security).get(url).json()["results"] == [made]
    assert subjects(security) == ["The group sec now gives the role security"]
    assert api.delete(reverse("api:group-mapping-detail", args=[made["id"]])).status_code == 204


def test_a_stranger_comes_in_only_if_the_policy_admits_everyone(provider, administrator):
    assert_refused(provider.sign_on(), "has no invitation")
    assert entries(Action.SIGN_IN_REFUSED)[0].details["email"] == ADA
    set_sign_in_policy(administrator, admit_everyone=True)
    assert_refused(provider.sign_on(email_verified=False), "verified e-mail address")
    assert signed_in_as(provider.sign_on()[0]) == ADA
    assert ada().roles == []


def test_an_invited_person_is_linked_by_a_verified_address(provider, client, administrator):
    invitation = invite(administrator, email=ADA)
    assert_refused(provider.sign_on(email_verified=False), "verified e-mail address")

    assert signed_in_as(provider.sign_on(email=ADA.upper())[0]) == ADA

    assert Identity.objects.get().user == invitation.user
    assert client.get(invitation.link).status_code == 404


@pytest.mark.parametrize("make", [lambda: with_password(ADA), lambda: make_user(ADA, Role.ADMINISTRATOR)])
def test_an_address_does_not_open_an_account_with_a_password_or_a_role(provider, make):
    make()
    assert_refused(provider.sign_on(), "does not use single sign-on yet")
    assert not Identity.objects.exists()


def test_an_account_follows_its_subject_and_not_its_address(provider, administrator):
    ensure_invited(SYSTEM, ADA)
    provider.sign_on()
    assert signed_in_as(provider.sign_on(email="renamed@example.com")[0]) == ADA
    assert_refused(provider.sign_on(subject="namesake"), "belongs to another identity")

    reset_sign_in(administrator, ada(), "New provider account")
    assert signed_in_as(provider.sign_on(subject="namesake")[0]) == ADA


def test_the_same_subject_from_another_issuer_is_someone_else(provider, security):
    Identity.objects.create(user=security, issuer="https://former.example", subject="ada")
    assert_refused(provider.sign_on(), "has no invitation")


def test_a_deactivated_person_stays_out(provider, administrator):
    ensure_invited(SYSTEM, ADA)
    provider.sign_on()
    deactivate(administrator, ada(), "Left")
    assert_refused(provider.sign_on(), "deactivated")


def test_an_owner_switches_to_single_sign_on_and_the_password_ends(provider, client_for, mailbox):
    user = with_password("local@example.com", Role.SECURITY)
    add_second_factor(user, "A" * 32)
    client = client_for(user)
    assert client.post(reverse("identity-link"), {"current_password": "wrong"}).status_code == 200

    client.get(provider.authorize(client.post(reverse("identity-link"), {"current_password": PASSWORD})))

    assert signed_in_as(client) == user.email
    assert "not correct" in sign_in(user.email)[1].text
    Client().post(reverse("account_reset_password"), {"email": user.email})
    assert not Email.objects.exclude(link_purpose="").exists()
    browser, response = provider.sign_on()
    assert signed_in_as(browser) is None
    browser.post(response.url, {"code": code_for("A" * 32)})
    assert signed_in_as(browser) == user.email


def test_an_identity_is_linked_to_one_account(provider, client_for):
    ensure_invited(SYSTEM, ADA)
    provider.sign_on()
    client = client_for(with_password("other@example.com"))
    back = provider.authorize(client.post(reverse("identity-link"), {"current_password": PASSWORD}))
    assert "belongs to another account" in client.get(back).text
    assert signed_in_as(sign_in("other@example.com")[0]) == "other@example.com"


def test_signing_on_wakes_a_lapsed_token(provider, api_for):
    token = api_for(ensure_invited(SYSTEM, ADA))
    provider.sign_on()
    Identity.objects.update(seen_at=timezone.now() - timedelta(days=31))
    assert signed_in_as(token) is None
    provider.sign_on()
    assert signed_in_as(token) == ADA


def test_a_test_sign_in_shows_what_would_happen_and_changes_nothing(provider, client_for, administrator):
    map_group(administrator, group="team", role=Role.FINANCE)
    add_group(SYSTEM, make_tenant("alpha"), group="team", role="owner")
    client = client_for(administrator)
    models = [model for model in apps.get_models() if model._meta.app_label != "sessions"]
    before = [list(model.objects.order_by("pk").values()) for model in models]

    back = provider.authorize(client.post(reverse("single-sign-on-test")), groups=["team"], office="<Leeds>")
    page = client.get(back).text

    for expected in (f"would add {ADA}", "Finance", "Owner of Alpha", "&lt;Leeds&gt;"):
        assert expected in page
    assert signed_in_as(client) == administrator.email
    assert [list(model.objects.order_by("pk").values()) for model in models] == before


def test_a_test_sign_in_gives_the_reason_for_a_refusal(provider, client_for, administrator):
    client = client_for(administrator)
    page = client.get(provider.authorize(client.post(reverse("single-sign-on-test")))).text
    assert "would be refused" in page
    assert "has no invitation" in page


def test_signing_on_returns_only_to_a_page_of_the_portal(provider, client):
    ensure_invited(SYSTEM, ADA)
    assert "Sign in with single sign-on" in client.get(reverse("account_login")).text
    assert provider.sign_on({"next": "/account/"})[1].url == "/account/"
    assert provider.sign_on({"next": "https://elsewhere.example/"})[1].url == reverse("home")


def test_the_way_back_works_only_in_the_browser_that_left(provider, client):
    ensure_invited(SYSTEM, ADA)
    back = provider.authorize(Client().post(reverse("single-sign-on-start")))
    assert client.get(back).status_code == 400
    assert signed_in_as(client) is None


def test_a_provider_that_is_down_is_explained(provider, settings, client):
    back = provider.authorize(client.post(reverse("single-sign-on-start")))
    use_issuer(settings, f"http://127.0.0.1:{free_port()}")
    for response in (client.get(back), client.post(reverse("single-sign-on-start"))):
        assert response.status_code == 502
        assert "gave no valid answer" in response.text


def test_without_an_issuer_there_is_no_single_sign_on(settings, client):
    settings.OIDC_ISSUER, settings.SOCIALACCOUNT_PROVIDERS = "", {}
    assert client.post(reverse("single-sign-on-start")).status_code == 404
    assert client.get("/accounts/oidc/callback/").status_code == 404
    assert "Sign in with" not in client.get(reverse("account_login")).text


OVERAGE = {"_claim_names": {"groups": "src1"}, "_claim_sources": {"src1": {"endpoint": "https://graph.example.com"}}}


@pytest.mark.parametrize("marker", [OVERAGE, {"hasgroups": True}])
def test_groups_that_the_provider_leaves_out_give_nothing_and_everyone_is_told_why(
    provider, administrator, client_for, marker, redis_client
):
    map_group(administrator, group="sec", role=Role.SECURITY)
    assert_refused(provider.sign_on(**marker), "too many groups")
    provider.sign_on(groups=["sec"])

    for _ in range(2):
        client, _ = provider.sign_on(**marker)

    assert ada().roles == []
    assert "too many groups" in client.get("/").text
    assert "too many groups" in client_for(administrator).get(ada().get_absolute_url()).text
    assert administrator.notifications.filter(body__contains="too many groups").count() == 1
    client, _ = provider.sign_on(groups=["sec"])
    assert ada().roles == ["security"]
    assert "too many groups" not in client.get("/").text


def test_app_roles_work_for_someone_in_too_many_groups(provider, administrator, settings, redis_client):
    settings.OIDC_GROUPS_CLAIM = "roles"
    map_group(administrator, group="Reviewer", role=Role.SECURITY)

    client, _ = provider.sign_on(roles=["Reviewer"], **OVERAGE)

    assert ada().roles == ["security"]
    assert "too many groups" not in client.get("/").text


@pytest.mark.parametrize("trusting", [False, True])
@pytest.mark.parametrize(("said", "verified"), [(True, True), ("1", True), (False, False), ("0", False)])
def test_entra_ids_word_on_an_address_counts_either_way(settings, trusting, said, verified):
    settings.OIDC_TRUST_EMAIL = trusting
    person = {"sub": "ada", "email": ADA}

    claims = read_claims(person | {"iss": settings.OIDC_ISSUER, "xms_edov": said}, person)

    assert claims.email_verified == verified
