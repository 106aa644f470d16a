import pytest
from django.core.exceptions import PermissionDenied, ValidationError

from apps.compliance import recertification, services
from apps.compliance.models import Recertification
from apps.compliance.recertification import access_of
from apps.gateways.services import create_key
from tests.support.factories import make_tenant

TASK = "access-recertification"


def confirm(reviewer, tenant):
    return recertification.recertify(reviewer, tenant, fingerprint=access_of(tenant).fingerprint)


def test_a_reviewer_is_led_through_each_tenant_and_back_to_the_task(security, owner, client_for):
    create_key(owner, make_tenant(owner=owner), name="production")
    make_tenant("beta")
    browser = client_for(security)

    page = browser.get("/tenants/alpha/recertification/")
    assert all(text in page.text for text in (owner.email, "production", "smol on Shared"))
    visited = []
    for _ in range(2):
        page = browser.post(page.wsgi_request.path, {"fingerprint": page.context["access"].fingerprint}, follow=True)
        visited.append(page.wsgi_request.path)

    assert visited == ["/tenants/beta/recertification/", f"/duties/{TASK}/"]
    assert Recertification.objects.get(tenant__slug="alpha").access["keys"][0]["name"] == "production"
    assert "Alpha,Internal,Done" in browser.get(f"/duties/{TASK}/tenants/?export=csv&recertified=True").text


def test_access_that_changed_after_it_was_shown_is_not_confirmed(security, owner, api_for):
    tenant, api, url = make_tenant(owner=owner), api_for(security), "/api/v1/tenants/alpha/recertification/"
    shown = api.get(url).json()
    create_key(owner, tenant, name="slipped in")

    assert "have changed since you looked" in api.post(url, {"fingerprint": shown["fingerprint"]}).text
    assert api.post(url, {"fingerprint": api.get(url).json()["fingerprint"]}).status_code == 201
    assert api.get("/api/v1/recertifications/").json()["results"][0]["recertified_by"] == security.email


def test_nobody_recertifies_a_tenant_that_they_belong_to(security):
    tenant = make_tenant(owner=security)

    with pytest.raises(PermissionDenied, match="a colleague in security"):
        confirm(security, tenant)
    assert recertification.next_for(security) is None


def test_the_task_is_done_only_once_every_tenant_is_and_then_a_new_round_begins(security):
    alpha, beta = make_tenant(), make_tenant("beta")
    services.assign_task(security, TASK, accountable=security)
    confirm(security, alpha)

    with pytest.raises(ValidationError, match="Still to do: 1"):
        services.record_done(security, TASK, note="Done.")
    confirm(security, beta)
    services.record_done(security, TASK, note="Done.")

    assert list(recertification.waiting()) == [alpha, beta]


def test_a_key_whose_maker_has_left_the_tenant_is_marked(owner):
    tenant = make_tenant(owner=owner)
    create_key(owner, tenant, name="production")
    assert not access_of(tenant).keys[0].maker_has_left

    tenant.memberships.all().delete()

    assert access_of(tenant).keys[0].maker_has_left
