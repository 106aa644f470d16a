"""What needs one person today."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.template.defaultfilters import date
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import User
from apps.approvals.models import AccessRequest, RequestState
from apps.approvals.queue import waiting_for
from apps.catalog.models import Pool, ServedModel
from apps.common.permissions import Permission
from apps.gateways import delivery
from apps.gateways.models import Key
from apps.gateways.status import gateway_status
from apps.isolation.models import CheckRun
from apps.jobs.models import Job, JobState
from apps.salts.queries import deadlines, salts_in_use
from apps.tenants.breaches import find_breaches
from apps.tenants.models import Grant, GroupState, MemberRole, Membership, Sharer, SharingGroup, Tenant, TenantState

SOON = timedelta(days=30)
SHOWN_OF_EACH = 8


@dataclass(frozen=True)
class Item:
    text: str
    url: str


@dataclass(frozen=True)
class Group:
    title: str
    tone: str
    items: list[Item]

    @property
    def shown(self) -> list[Item]:
        return self.items[:SHOWN_OF_EACH]

    @property
    def more(self) -> int:
        return len(self.items) - len(self.shown)


def needs_attention(user: User) -> list[Group]:
    sources = [
        ("Broken", "bad", Permission.VIEW_INFRASTRUCTURE, _broken),
        ("Requests to review", "busy", Permission.REVIEW_REQUESTS, _to_review),
        ("Policy", "warn", Permission.SET_POLICY, _policy),
        ("People who have left", "warn", Permission.CONTROL_TENANTS, _left_behind),
        ("Pools with no rate", "warn", Permission.SET_RATES, _unpriced),
        ("Your requests", "busy", None, _own_requests),
        ("Your tenants", "warn", None, _own_tenants),
    ]
    groups = (
        Group(title, tone, list(find(user))) for title, tone, needed, find in sources if not needed or user.can(needed)
    )
    return [group for group in groups if group.items]


def _broken(user: User) -> Iterator[Item]:
    for status in map(gateway_status, delivery.in_use()):
        if status.litellm and status.problem:
            yield Item(f"Gateway {status.litellm}: {status.problem}", status.litellm.get_absolute_url())
        elif status.problem:
            yield Item(f"Gateway: {status.problem}", reverse("gateway"))
        elif not status.replicas:
            yield Item("No gateway replica is running", reverse("gateway"))
    for pool in Pool.objects.with_engines():
        if pool.readiness != "ready":
            yield Item(f"Pool {pool}: {pool.readiness}", pool.get_absolute_url())
    for run in CheckRun.objects.standing_leaks().values():
        yield Item(f"Pool {run.grant.pool}: its latest check found a leak", run.get_absolute_url())
    later = Job.objects.filter(kind=OuterRef("kind"), subject=OuterRef("subject"), pk__gt=OuterRef("pk"))
    stuck = Job.objects.filter(~Exists(later), state__in=[JobState.FAILED, JobState.RETRYING])
    for job in stuck.exclude(
        tenant__in=Tenant.objects.filter(state=TenantState.OFFBOARDED).values("slug"), state=JobState.FAILED
    ):
        yield Item(f"{job} {'has failed' if job.finished else 'is held up'}", job.get_absolute_url())


def _to_review(user: User) -> Iterator[Item]:
    for request in waiting_for(user).select_related("revision__data_class"):
        text = f"{request.current.name}: {request.kind.lower()}, {request.current.data_class}"
        yield Item(text, reverse("request-review", args=[request.pk], query={"queue": 1}))
    for group in SharingGroup.objects.filter(state=GroupState.PROPOSED, approved_by=None).exclude(proposed_by=user):
        yield Item(f"{group}: sharing group", group.get_absolute_url())


def _policy(user: User) -> Iterator[Item]:
    for breach in find_breaches():
        if not breach.exception:
            yield Item(f"{breach.tenant} is in breach. {breach.reason.text}", reverse("breaches"))
    salts, now = salts_in_use(), timezone.now()
    due = deadlines(salts)
    overdue = [slug for slug, salt in salts.items() if due.get(salt.scope_id, now) < now]
    for tenant in Tenant.objects.filter(slug__in=overdue):
        yield Item(f"The salt of {tenant} is overdue for rotation", reverse("tenant-isolation", args=[tenant.slug]))
    for model in ServedModel.objects.filter(cleared_for=None).exclude(pools=None):
        yield Item(f"{model} is not cleared for any data class", reverse("model-edit", args=[model.pk]))


def _left_behind(user: User) -> Iterator[Item]:
    owned = Membership.objects.filter(role=MemberRole.OWNER, user__is_active=True).values("tenant")
    for tenant in Tenant.objects.current().exclude(pk__in=owned):
        yield Item(f"{tenant} has no active owner", reverse("tenant-members", args=[tenant.slug]))
    yield from _keys_of_leavers(Tenant.objects.current())


def _unpriced(user: User) -> Iterator[Item]:
    for pool in Pool.objects.filter(rates=None):
        yield Item(f"{pool}", reverse("rate-set", args=[pool.slug]))


def _own_requests(user: User) -> Iterator[Item]:
    wording: dict[str, str] = {
        RequestState.QUESTIONED: "security has a question",
        RequestState.DRAFT: "not submitted yet",
    }
    requests = AccessRequest.objects.visible_to(user).filter(Q(requester=user) | Q(owner=user), state__in=wording)
    for request in requests.select_related("revision"):
        yield Item(f"{request.current.name}: {wording[request.state]}", request.get_absolute_url())


def _own_tenants(user: User) -> Iterator[Item]:
    now = timezone.now()
    tenants = Tenant.objects.current().filter(memberships__user=user, memberships__role=MemberRole.OWNER)
    for tenant in tenants.filter(state=TenantState.LIVE, keys=None):
        yield Item(f"{tenant} is live: create its first key", reverse("key-create", args=[tenant.slug]))
    for tenant in tenants.exclude(pk__in=Grant.objects.current().filter(expires_at__gt=now + SOON).values("tenant")):
        yield Item(
            f"{tenant}: its access runs out within {SOON.days} days, or has",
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
