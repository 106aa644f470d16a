from collections.abc import Iterator
from datetime import timedelta

from django.db.models import Q, QuerySet
from django.template.defaultfilters import date
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import User
from apps.approvals.models import AccessRequest, RequestState
from apps.common.permissions import Permission
from apps.gateways.models import Key
from apps.operations.attention.items import Item
from apps.tenants.models import (
    Grant,
    GroupState,
    MemberRole,
    Membership,
    Sharer,
    ShownState,
    Suspension,
    Tenant,
    TenantState,
)

SOON = timedelta(days=30)


def left_behind(user: User) -> Iterator[Item]:
    owned = Membership.objects.active_owners().values("tenant")
    for tenant in Tenant.objects.current().exclude(pk__in=owned):
        yield Item(f"{tenant} has no active owner", reverse("tenant-members", args=[tenant.slug]))
    yield from _keys_of_leavers(Tenant.objects.current())


def suspended(user: User) -> Iterator[Item]:
    """Nothing resumes a tenant by itself, not even a pass after the fail that suspended it."""
    tenants = Tenant.objects.all() if user.can(Permission.CONTROL_TENANTS) else Tenant.objects.of(user)
    stops = Suspension.objects.filter(ended_at=None, tenant__in=tenants.filter(state=TenantState.SUSPENDED))
    for stop in stops.select_related("tenant").order_by("-pk"):
        yield Item(f"{stop.tenant}, since {date(timezone.localdate(stop.started_at))}", stop.tenant.get_absolute_url())


def own_requests(user: User) -> Iterator[Item]:
    wording: dict[str, str] = {
        RequestState.QUESTIONED: "security has a question",
        RequestState.DRAFT: "not submitted yet",
    }
    owned = Membership.objects.filter(user=user, role=MemberRole.OWNER).values("tenant")
    theirs = Q(requester=user) | Q(owner=user) | Q(tenant__in=owned)
    requests = AccessRequest.objects.visible_to(user).filter(theirs, state__in=wording)
    for request in requests.select_related("revision"):
        yield Item(f"{request.current.name}: {wording[request.state]}", request.get_absolute_url())


def own_tenants(user: User) -> Iterator[Item]:
    now = timezone.now()
    tenants = Tenant.objects.current().filter(memberships__user=user, memberships__role=MemberRole.OWNER)
    for tenant in tenants.with_shown_state().filter(shown_state=ShownState.LIVE, keys=None):
        yield Item(f"{tenant} is live: create its first key", reverse("key-create", args=[tenant.slug]))
    for tenant in tenants.exclude(pk__in=Grant.objects.current().filter(expires_at__gt=now + SOON).values("tenant")):
        yield Item(
            f"{tenant}: its access runs out within {SOON.days} days, or already has",
            reverse("request-change", args=[tenant.slug]),
        )
    for key in (
        Key.objects.active()
        .filter(tenant__in=tenants, replaced_by=None, expires_at__lt=now + SOON)
        .select_related("tenant")
    ):
        text = f"{key.tenant}: the key {key} expires on {date(timezone.localdate(key.expires_at))}"
        yield Item(text, reverse("tenant-keys", args=[key.tenant.slug]))
    asked = Sharer.objects.filter(tenant__in=tenants, group__state=GroupState.PROPOSED, consented_by=None)
    for sharer in asked.select_related("group", "tenant"):
        yield Item(f"{sharer.tenant} is asked to share a cache", sharer.group.get_absolute_url())
    if not user.can(Permission.CONTROL_TENANTS):
        yield from _keys_of_leavers(tenants)


def _keys_of_leavers(tenants: QuerySet[Tenant]) -> Iterator[Item]:
    keys = Key.objects.active().filter(tenant__in=tenants, created_by__is_active=False)
    for key in keys.select_related("tenant", "created_by"):
        text = f"{key.tenant}: the key {key} was made by {key.created_by}, who is deactivated"
        yield Item(text, reverse("tenant-keys", args=[key.tenant.slug]))
