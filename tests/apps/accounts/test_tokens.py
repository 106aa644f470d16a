from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import ApiToken, Identity
from apps.accounts.services.sign_in import set_sign_in_policy
from apps.accounts.services.tokens import create_token
from apps.audit.actions import Action
from apps.audit.models import Entry
from tests.apps.accounts.helpers import bearer, entries, shown, signed_in_as

pytestmark = pytest.mark.django_db


def refusal(secret):
    response = bearer(secret).get(reverse("api:me"))
    assert response.status_code == 401
    return response.json()["detail"]


def test_a_token_is_shown_once_and_stored_nowhere(client_for, owner):
    client = client_for(owner)
    response = client.post(reverse("token-create"), {"name": "Billing script", "days": 30})
    secret = shown(response, "token")

    assert "no-store" in response["Cache-Control"]
    assert signed_in_as(bearer(secret)) == owner.email
    later = client.get(reverse("account")).text + client.get(reverse("api:token-list")).text
    assert "Billing script" in later
    assert secret not in later + str([*ApiToken.objects.values(), *Entry.objects.values()])


@pytest.mark.parametrize("secret", ["", "tat_unknown", "é"])
def test_an_unknown_token_is_refused(secret):
    assert "unknown" in refusal(secret)


def test_a_token_expires(owner):
    _, secret = create_token(owner, name="old")
    ApiToken.objects.update(expires_at=timezone.now())
    assert "expired" in refusal(secret)


@pytest.mark.parametrize("days", [0, 366, 10**12])
def test_a_token_lasts_a_year_at_most(owner, days):
    with pytest.raises(ValidationError, match="from 1 to 365 days"):
        create_token(owner, name="long", days=days)


def test_a_read_only_token_reads_and_makes_no_other(owner):
    api = bearer(create_token(owner, name="reader", read_only=True)[1])
    assert signed_in_as(api) == owner.email
    assert api.post(reverse("api:token-list"), {"name": "writer"}).status_code == 403


def test_a_token_makes_none_that_outlives_it(owner):
    parent, secret = create_token(owner, name="short", days=1)
    made = bearer(secret).post(reverse("api:token-list"), {"name": "long", "days": 365}).json()
    assert signed_in_as(bearer(made["token"])) == owner.email
    assert ApiToken.objects.get(pk=made["id"]).expires_at == parent.expires_at


def test_revoking_a_token_revokes_those_that_it_made(api_for, owner):
    parent, first = create_token(owner, name="leaked")
    second = bearer(first).post(reverse("api:token-list"), {"name": "child"}).json()["token"]
    third = bearer(second).post(reverse("api:token-list"), {"name": "grandchild"}).json()["token"]
    unrelated = api_for(owner)

    assert unrelated.delete(reverse("api:token-detail", args=[parent.pk])).status_code == 204

    assert all("revoked" in refusal(secret) for secret in (first, second, third))
    assert signed_in_as(unrelated) == owner.email
    assert len(entries(Action.TOKEN_REVOKED)) == 3


def test_only_its_owner_and_administrators_revoke_a_token(client_for, owner, finance, security, administrator):
    token, secret = create_token(owner, name="mine")
    url = reverse("token-revoke", args=[token.pk])
    assert [client_for(user).post(url).status_code for user in (finance, security)] == [404, 403]
    assert "cannot be undone" in client_for(owner).get(url).text
    assert signed_in_as(bearer(secret)) == owner.email
    client_for(administrator).post(url)
    assert "revoked" in refusal(secret)


def test_an_administrator_lists_a_persons_tokens(api_for, administrator, owner):
    create_token(owner, name="theirs")
    api = api_for(administrator)
    names = [
        [token["name"] for token in api.get(url).json()["results"]]
        for url in (reverse("api:person-tokens", args=[owner.pk]), reverse("api:token-list"))
    ]
    assert names == [["theirs"], ["test"]]


def test_a_token_lapses_when_its_owner_has_not_signed_on_for_the_set_time(owner, administrator):
    _, secret = create_token(owner, name="script")
    ten_days_ago = timezone.now() - timedelta(days=10)
    Identity.objects.create(user=owner, issuer="https://idp.example", subject="1", seen_at=ten_days_ago)
    assert signed_in_as(bearer(secret)) == owner.email
    set_sign_in_policy(administrator, token_lapse_days=9)
    assert "lapsed" in refusal(secret)
