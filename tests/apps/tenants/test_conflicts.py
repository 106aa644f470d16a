"""One rule says who may not decide for a tenant, whatever the decision."""

from datetime import timedelta
from decimal import Decimal

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import IntegrityError
from django.db.models import F
from django.utils import timezone

from apps.approvals import services as approval_services
from apps.approvals.models import AccessRequest, Approval
from apps.approvals.selectors import waiting_for
from apps.common.permissions import SYSTEM
from apps.compliance.recertification import access_of, recertify
from apps.isolation.services.acceptance import accept
from apps.tenants.breaches import find_breaches
from apps.tenants.services import policy, sharing, tenants
from apps.tenants.services.members import remove_member, set_member
from tests.apps.tenants.policy_helpers import acknowledged, in_days, officer, propose, told
from tests.support.factories import approve, data_class, make_tenant
from tests.support.runs import make_run


@pytest.fixture
def alpha(owner):
    return make_tenant(owner=owner, purpose="p", data_description="d", monthly_budget=Decimal(10))


def submit_change(tenant):
    approval_services.submit(tenant.owners[0], change := approval_services.start_change(tenant.owners[0], tenant))
    return change


def a_request(tenant):
    change = submit_change(tenant)
    return lambda person: approve(person, change, tenant.grants.get().pool)


def a_sharing_group(tenant):
    group = propose(tenant, make_tenant("beta"))
    return lambda person: sharing.approve(person, group)


def an_exception(tenant):
    acknowledged(policy.change_data_class, SYSTEM, data_class("internal"), needs_tee=True)
    return lambda person: policy.grant_exception(person, find_breaches()[0], until=in_days(5), reason="On order.")


def a_separation(tenant):
    pair = sharing.separate(officer(), first=make_tenant("beta"), second=tenant, kind="cache", reason="A deal.")
    return lambda person: sharing.lift_separation(person, pair, reason="Over.")


def an_inconclusive_check(tenant):
    grant = make_tenant(owner=tenant.owners[0], live=False).grants.verifying().get()
    make_run(grant.pool, "inconclusive")
    return lambda person: accept(person, grant.checks.get(), "No cache.")


def a_recertification(tenant):
    return lambda person: recertify(person, tenant, fingerprint=access_of(tenant).fingerprint)


def a_suspension(tenant):
    tenants.suspend(officer(), tenant, "Misuse.")
    return lambda person: tenants.resume(person, tenant, "Over.")


def a_top_up(tenant):
    return lambda person: tenants.top_up(person, tenant, amount=Decimal(5), reason="Launch.")


@pytest.mark.parametrize(
    "matter",
    [
        *(a_request, a_sharing_group, an_exception, a_separation),
        *(an_inconclusive_check, a_recertification, a_suspension, a_top_up),
    ],
)
def test_neither_stepping_down_nor_leaving_lets_someone_decide_for_their_tenant(alpha, security, matter):
    set_member(security, alpha, email=security.email, role="owner")
    decide = matter(alpha)

    set_member(security, alpha, email=security.email, role="member")
    with pytest.raises(PermissionDenied):
        decide(security)
    remove_member(security, alpha, security)
    with pytest.raises(PermissionDenied):
        decide(security)

    decide(officer())


@pytest.mark.parametrize(("days_before", "barred"), [(-100, True), (29, True), (31, False)])
def test_leaving_counts_from_before_the_request_and_for_its_whole_life(alpha, security, days_before, barred):
    set_member(security, alpha, email=security.email, role="member")
    remove_member(security, alpha, security)
    change = submit_change(alpha)
    AccessRequest.objects.update(created_at=F("created_at") - timedelta(days=200))
    alpha.departures.update(left_at=timezone.now() - timedelta(days=200 + days_before))
    change.refresh_from_db()

    assert (security not in change.eligible_approvers(), change not in waiting_for(security)) == (barred, barred)
    approval = Approval(revision=change.current, reviewer=security, reason="Trust me.", **change.current.terms())
    if barred:
        with pytest.raises(IntegrityError, match="Nobody approves their own request"):
            approval.save()
    else:
        approval.save()


def test_an_owner_cannot_rule_a_reviewer_out_by_adding_them(alpha, owner, security):
    with pytest.raises(ValidationError, match="only security"):
        set_member(owner, alpha, email=security.email, role="member")


def test_securitys_consent_to_sharing_lapses_if_its_giver_joins_a_tenant_before_the_start(alpha, security):
    beta, colleague = make_tenant("beta"), officer()
    sharing.approve(security, group := propose(alpha, beta))
    set_member(security, alpha, email=security.email, role="member")

    sharing.consent(beta.owners[0], group, beta)
    assert (group.state, group.approved_by) == ("proposed", None)
    assert len(told(colleague, "needs your consent")) == 2

    sharing.approve(colleague, group)
    assert group.state == "active"
