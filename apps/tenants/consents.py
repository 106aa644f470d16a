"""A sharing group's tenants, as far as one reader may know them. Pages and the API both show this."""

from dataclasses import dataclass
from datetime import datetime

from apps.accounts.models import User
from apps.common.permissions import Permission
from apps.tenants.models import GroupState, Sharer, SharingGroup


@dataclass(frozen=True)
class Consent:
    slug: str
    # Others learn a tenant's name once it has consented, and never who its people are.
    name: str | None
    consented_by: User | None
    state: str
    joined_at: datetime | None
    left_at: datetime | None
    can_consent: bool
    can_leave: bool

    def __str__(self) -> str:
        return self.name or self.slug


def consents(group: SharingGroup, reader: User) -> list[Consent]:
    """Takes no query for a group loaded `with_people()`."""
    return [_consent(group, sharer, reader) for sharer in group.sharers.all()]


def _consent(group: SharingGroup, sharer: Sharer, reader: User) -> Consent:
    tenant = sharer.tenant
    owns = reader in tenant.owners
    known = reader.can(Permission.VIEW_TENANTS) or any(each.user == reader for each in tenant.memberships.all())
    awaited = group.state == GroupState.PROPOSED and not sharer.consented_by
    # Security refuses a proposal as a whole.
    may_remove = group.state == GroupState.ACTIVE and reader.can(Permission.CONTROL_TENANTS)
    return Consent(
        slug=tenant.slug,
        name=tenant.name if known or sharer.consented_by else None,
        consented_by=sharer.consented_by if known else None,
        state=_state(sharer),
        joined_at=sharer.joined_at,
        left_at=sharer.left_at,
        can_consent=awaited and owns and reader != group.approved_by,
        can_leave=not sharer.left_at and (owns or may_remove),
    )


def _state(sharer: Sharer) -> str:
    if sharer.left_at:
        return "left" if sharer.joined_at else "never joined"
    if sharer.joined_at:
        return "sharing"
    return "consented" if sharer.consented_by else "waiting"
