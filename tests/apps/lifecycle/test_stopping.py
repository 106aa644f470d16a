"""Suspension, expiry and offboarding, as the gateway sees them."""

from datetime import timedelta

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.urls import reverse
from django.utils import timezone

from apps.approvals import services as approval_services
from apps.audit.models import Entry
from apps.gateways.services import apply_now, create_key
from apps.lifecycle import rotation, services
from apps.lifecycle.services import offboard
from apps.tenants.models import Grant
from apps.tenants.services import tenants
from apps.usage.selectors import summary, this_month
from apps.usage.services import ingest
from tests.support.factories import approve, make_tenant, run_jobs
from tests.support.runs import make_run


def test_an_owner_can_pull_the_emergency_stop_and_only_security_resumes(platform, api_for, owner, security):
    key, neighbour = platform.key(platform.add_tenant(owner=owner)), platform.key(platform.add_tenant("beta"))
    suspend, resume = (reverse(f"api:{name}", args=["alpha"]) for name in ("suspend", "resume"))

    assert api_for(owner).post(suspend, {"reason": "A key leaked."}).json() == {"state": "suspended", "applied": True}
    assert (platform.call(key).status_code, platform.call(neighbour).status_code) == (403, 200)
    assert api_for(owner).post(suspend, {"reason": "Again."}).status_code == 400
    assert api_for(owner).post(resume, {"reason": "Fixed."}).status_code == 403

    assert api_for(security).post(resume, {"reason": "Fixed."}).json() == {"state": "live", "applied": True}
    assert platform.call(key).status_code == 200


def test_a_tenant_suspended_while_it_is_checked_does_not_go_live_by_itself(platform, security):
    tenant = make_tenant(pool=platform.pool, live=False)
    tenants.suspend(security, tenant, "Second thoughts.")

    run_jobs()

    tenant.refresh_from_db()
    assert tenant.state == "suspended"


def test_a_suspension_that_no_gateway_has_confirmed_is_not_shown_as_a_success(
    client_for, security, redis_client, monkeypatch
):
    monkeypatch.setattr("apps.gateways.services.CONFIRM_SECONDS", 0)
    make_tenant()

    reply = client_for(security).post("/tenants/alpha/suspend/", {"reason": "A key leaked."}, follow=True)

    assert [message.level_tag for message in reply.context["messages"]] == ["warning"]


def test_whoever_resumes_a_tenant_is_shown_why_it_stopped_and_a_fail_until_a_pass(client_for, security, owner):
    tenant, browser = make_tenant(owner=owner), client_for(security)
    create_key(owner, tenant, name="production")
    tenants.suspend(security, tenant, "A key leaked.")

    def page_after(verdict):
        make_run(tenant.grants.get().pool, verdict)
        return browser.get("/tenants/alpha/resume/").text

    pages = [page_after(verdict) for verdict in ("fail", "inconclusive", "pass")]

    assert ["no pass has cleared it" in page for page in pages] == [True, True, False]
    assert "A key leaked." in pages[0]
    assert "1 active key" in pages[0]


def test_resuming_skips_no_check(db, security):
    tenant = make_tenant(live=False)
    tenants.suspend(security, tenant, "Second thoughts.")

    tenants.resume(security, tenant, "All is well.")

    assert (tenant.state, tenant.grants.get().state) == ("verifying", "verifying")


def test_owners_are_reminded_once_at_each_stage(db, owner):
    make_tenant(owner=owner)
    reminders = []
    for days_passing in (0, 336, 1, 22, 1, 4.5):
        step = timedelta(days=days_passing)
        grant = Grant.objects.get()
        Grant.objects.update(
            expires_at=grant.expires_at - step, reminded_at=grant.reminded_at and grant.reminded_at - step
        )
        services.remind_of_expiry()
        reminders.append(owner.notifications.filter(subject__contains="expires on").count())

    assert reminders == [0, 1, 1, 2, 2, 3]


def test_an_expired_grant_is_refused_and_a_renewal_brings_the_same_key_back(platform, owner, security):
    tenant = platform.add_tenant(owner=owner, purpose="p", data_description="d")
    key = platform.key(tenant)
    Grant.objects.update(expires_at=timezone.now())
    assert apply_now()
    assert not platform.call(key).ok

    services.expire_grants()
    assert Grant.objects.get().end_reason == "Expired"
    renewal = approval_services.start_change(owner, tenant)
    approval_services.submit(owner, renewal)
    approve(security, renewal, platform.pool)
    run_jobs()

    assert platform.call(key).status_code == 200
    assert tenant.grants.live().get().checks.get().verdict == "pass"


def test_offboarding_is_confirmed_by_gateway_and_vault_and_keeps_the_history(platform, client_for, owner, security):
    tenant = platform.add_tenant(owner=owner, purpose="p", data_description="d")
    key = platform.key(tenant)
    ingest([platform.gateway.record(platform.call(key))])
    change = approval_services.start_change(owner, tenant)
    approval_services.submit(owner, change)
    rotation.rotate_tenant(security, tenant, "Caught half-way.")
    with pytest.raises(ValidationError, match="Type alpha"):
        offboard(owner, tenant, reason="Done.", confirm="beta")

    offboard(owner, tenant, reason="Done.", confirm="alpha")
    run_jobs()

    change.refresh_from_db()
    assert platform.call(key).status_code == 401
    assert set(platform.vault_versions(tenant.own_scope).values()) == {True}
    assert (tenant.keys.active().count(), tenant.grants.current().count(), change.state) == (0, 0, "withdrawn")
    assert "1 replica confirmed" in Entry.objects.get(action="tenant.offboarding_confirmed").details["gateway"]
    assert summary("alpha", *this_month()).requests == 1
    assert "Vault confirms" in client_for(owner).get(tenant.get_absolute_url()).text
    with pytest.raises(ValidationError, match="offboarded"):
        approval_services.submit(owner, change)


def test_a_tenant_offboarded_before_it_was_provisioned_gets_no_salt(platform, security, operator):
    tenant = make_tenant(pool=platform.pool, live=False)
    with pytest.raises(PermissionDenied):
        offboard(operator, tenant, reason="Tidying up.", confirm="alpha")

    offboard(security, tenant, reason="A mistake.", confirm="alpha")
    run_jobs()

    assert not tenant.own_scope.versions.exists()
    assert Entry.objects.filter(action="tenant.offboarding_confirmed").exists()
