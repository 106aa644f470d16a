from datetime import timedelta

from django.utils import timezone

from apps.accounts.roles import Role
from apps.approvals.services import requesting, reviewing
from apps.gateways.services.keys import create_key
from apps.operations.attention import needs_attention
from apps.operations.first_steps import first_steps
from apps.tenants.models import Grant
from tests.support.factories import answers, make_pool, make_rate, make_tenant, make_user


def items(user):
    return {group.title: [item.text for item in group.items] for group in needs_attention(user)}


def test_an_empty_installation_leads_the_way_until_a_tenant_is_live(db):
    admin = make_user("admin@example.com", *Role)
    assert not any(step.done for step in first_steps(admin))

    make_rate(make_pool())
    assert [step.done for step in first_steps(admin)] == [True, True, True, False, False, False]

    make_tenant()
    assert first_steps(admin) == []


def test_each_role_is_shown_its_own_work(owner, security, finance, operator, redis_client):
    make_pool()
    for name in ("First", "Second"):
        requesting.submit(owner, request := requesting.start_request(owner, **answers(name=name)))
    reviewing.ask(security, request, revision=1, text="Why?")

    assert items(owner) == {"Your requests": ["Second: security has a question"]}
    assert items(security)["Requests to review"] == ["First: new tenant, Internal"]
    assert items(finance) == {"Pools with no rate": ["Shared"]}
    assert items(operator) == {"Broken": ["No gateway replica is running"]}


def test_an_owner_is_shown_what_is_about_to_run_out(owner):
    create_key(owner, make_tenant(owner=owner), name="short", days=3)
    Grant.objects.update(expires_at=timezone.now() + timedelta(days=3))

    access, key = items(owner)["Your tenants"]

    assert "its access runs out" in access
    assert "the key short" in key


def test_a_deactivated_persons_keys_and_ownerless_tenants_are_flagged(owner, security, client_for, redis_client):
    create_key(owner, make_tenant(owner=owner), name="production")
    assert "People who have left" not in items(security)

    owner.is_active = False
    owner.save()

    ownerless, key = items(security)["People who have left"]
    assert ownerless == "Alpha has no active owner"
    assert "who is deactivated" in key
    assert "(deactivated)" in client_for(security).get("/tenants/alpha/keys/").text
