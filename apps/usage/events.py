"""What the platform did that can change a tenant's TTFT."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto

from django.db.models import Q

from apps.audit.actions import Action
from apps.audit.models import Entry
from apps.salts.models import SaltVersion
from apps.tenants.models import Tenant
from apps.usage import clock


class EventKind(StrEnum):
    ROTATION = auto()
    UPGRADE = auto()


@dataclass(frozen=True, order=True)
class Event:
    time: datetime
    kind: EventKind
    text: str


def events(tenant: Tenant, start: datetime, end: datetime, model: str = "") -> list[Event]:
    return sorted([*_rotations(tenant, start, end), *_upgrades(tenant, start, end, model)])


def _rotations(tenant: Tenant, start: datetime, end: datetime) -> list[Event]:
    theirs = Q(scope__tenant=tenant)
    for sharer in tenant.sharing.exclude(joined_at=None):
        theirs |= Q(scope__group=sharer.group_id, written_at__range=(sharer.joined_at, sharer.left_at or end))
    salts = SaltVersion.objects.filter(theirs, number__gt=1, written_at__gte=start, written_at__lt=end)
    return [Event(salt.written_at, EventKind.ROTATION, "Salt rotated") for salt in salts if salt.written_at]


def _upgrades(tenant: Tenant, start: datetime, end: datetime, model: str) -> list[Event]:
    """Of the pools that it had a grant on at the time. They name neither the pool nor an address."""
    grants = list(tenant.grants.filter(model__name=model) if model else tenant.grants.all())
    upgraded = Q(action=Action.ENGINE_READ, details__changed__contains=["version"])
    repointed = Q(action=Action.POOL_CHANGED, details__changes__has_key="endpoints")
    changes = Entry.objects.filter(upgraded | repointed, time__gte=start, time__lt=end)
    # A pool's endpoints are upgraded one after another, which is one event.
    found = {
        (entry.target_id, text, clock.day_of(entry.time)): entry.time
        for entry in changes.order_by("-time")
        if (text := _what_changed(entry))
        for grant in grants
        if str(grant.pool_id) == entry.target_id and grant.created_at <= entry.time < (grant.ended_at or end)
    }
    return [Event(time, EventKind.UPGRADE, text) for (_, text, _), time in found.items()]


def _what_changed(entry: Entry) -> str:
    """Nothing where engines were only taken away."""
    if entry.action == Action.ENGINE_READ:
        return f"Engine changed to {entry.details['version']}"
    before, after = map(set, entry.details["changes"]["endpoints"])
    if after <= before:
        return ""
    return "Engine added" if before < after else "Engine replaced"
