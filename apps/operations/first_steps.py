"""The way from an empty installation to its first live tenant."""

from dataclasses import dataclass

from django.urls import reverse

from apps.accounts.models import User
from apps.approvals.models import AccessRequest
from apps.catalog.models import Pool, Rate, ServedModel
from apps.common.permissions import Permission as P
from apps.operations.register.models import Duty
from apps.tenants.models import Grant


@dataclass(frozen=True)
class FirstStep:
    text: str
    done: bool
    # Empty until an earlier step has made it possible, and for someone whose roles do not let them do it.
    url: str


def first_steps(user: User) -> list[FirstStep]:
    if not user.roles or Grant.objects.exclude(live_at=None).exists():
        return []

    def step(text: str, done: bool, url: str, needed: P | None = None) -> FirstStep:
        return FirstStep(text, done, url if not needed or user.can(needed) else "")

    pool, grant = Pool.objects.in_service().exists(), Grant.objects.current().select_related("tenant").first()
    request = AccessRequest.objects.under_review().last()
    cleared = ServedModel.objects.exclude(cleared_for=None).exists()
    named = not any(duty.vacancy for duty in Duty.objects.register())
    # A second person is not enough if the only reviewer has sent the request.
    stuck = request is not None and not request.eligible_approvers()
    colleague = User.objects.filter(is_active=True).count() > 1 and not stuck
    invitation = (
        f"Invite a colleague{' in the security role' if stuck else ''}, since nobody approves their own request"
    )

    request_url = request.get_absolute_url() if request else ""
    tenant_url = grant.tenant.get_absolute_url() if grant else ""
    return [
        step("An operator registers a pool", pool, reverse("pool-register"), P.MANAGE_POOLS),
        step("Finance sets its rates", Rate.objects.exists(), reverse("pools") if pool else "", P.SET_RATES),
        step("Security clears its models for a data class", cleared, reverse("models") if pool else "", P.SET_POLICY),
        step(invitation, colleague, reverse("person-invite"), P.MANAGE_PEOPLE),
        step("Name who is accountable for each recurring task", named, reverse("duties-assign"), P.ASSIGN_DUTIES),
        step("A tenant's owner requests access", bool(request or grant), reverse("request-new") if cleared else ""),
        step("Security approves it", bool(grant), request_url, P.REVIEW_REQUESTS),
        step("Its isolation check passes, and it goes live", False, tenant_url, P.VIEW_TENANTS),
    ]
