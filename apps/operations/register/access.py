"""Who and what can use one tenant, as a reviewer is shown it."""

import hashlib
from datetime import date

import msgspec
from django.utils import timezone

from apps.tenants.models import Tenant


class Member(msgspec.Struct, frozen=True):
    email: str
    role: str
    active: bool


class Group(msgspec.Struct, frozen=True):
    name: str
    role: str


class HeldKey(msgspec.Struct, frozen=True):
    id: str
    name: str
    created_by: str
    maker_has_left: bool
    created_on: date
    expires_on: date


class HeldGrant(msgspec.Struct, frozen=True):
    model: str
    pool: str
    expires_on: date


class Access(msgspec.Struct, frozen=True):
    members: list[Member]
    groups: list[Group]
    keys: list[HeldKey]
    grants: list[HeldGrant]

    @property
    def fingerprint(self) -> str:
        """A confirmation names it, so that nobody confirms access that they were not shown."""
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:32]


def access_of(tenant: Tenant) -> Access:
    day = timezone.localdate
    members = [Member(m.user.email, m.role, m.user.is_active) for m in tenant.memberships.select_related("user")]
    present = {member.email for member in members if member.active}
    return Access(
        members,
        [Group(group.group, group.role) for group in tenant.member_groups.all()],
        [
            HeldKey(
                key.pk,
                key.name,
                key.created_by.email,
                key.created_by.email not in present,
                day(key.created_at),
                day(key.expires_at),
            )
            for key in tenant.keys.active().select_related("created_by").order_by("created_at", "pk")
        ],
        [
            HeldGrant(grant.model.name, grant.pool.name, day(grant.expires_at))
            for grant in tenant.grants.current().select_related("model", "pool")
        ],
    )
