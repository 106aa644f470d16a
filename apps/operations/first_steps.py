"""The way from an empty installation to its first live tenant."""

from dataclasses import dataclass

from django.urls import reverse

from apps.accounts.models import User
from apps.approvals.models import AccessRequest, RequestState
from apps.catalog.models import Pool, Rate, ServedModel
from apps.common.permissions import Permission
from apps.tenants.models import Grant


@dataclass(frozen=True)
class FirstStep:
    text: str
    done: bool
    # Empty for someone whose roles do not let them do it.
    url: str


def first_steps(user: User) -> list[FirstStep]:
    if not user.roles or Grant.objects.exclude(live_at=None).exists():
        return []

    def step(text: str, done: bool, page: str, needed: Permission | None = None) -> FirstStep:
        return FirstStep(text, done, reverse(page) if not needed or user.can(needed) else "")

    sent = AccessRequest.objects.exclude(state=RequestState.DRAFT)
    cleared = ServedModel.objects.exclude(cleared_for=None)
    second_person = User.objects.filter(is_active=True).count() > 1
    return [
        step("An operator registers a pool", Pool.objects.exists(), "pool-register", Permission.MANAGE_POOLS),
        step("Finance sets its rates", Rate.objects.exists(), "pools", Permission.SET_RATES),
        step("Security clears its models for a data class", cleared.exists(), "models", Permission.SET_POLICY),
        step(
            "Invite a colleague, since nobody approves their own request",
            second_person,
            "person-invite",
            Permission.MANAGE_PEOPLE,
        ),
        step("A tenant's owner requests access", sent.exists(), "request-new"),
        step("Security approves it", Grant.objects.exists(), "requests", Permission.REVIEW_REQUESTS),
    ]
