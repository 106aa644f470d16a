from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any
from uuid import UUID

from apps.operations.evidence.exhibits import Section, Table
from apps.operations.periods import Period
from apps.salts.models import SaltVersion
from apps.tenants.models import Sharer

# The end of what has not ended.
NEVER = datetime.max.replace(tzinfo=UTC)


def section(period: Period) -> Section:
    during = (row for row in _spells() if row[1].clip(period.start, period.end))
    spells = sorted(during, key=lambda row: (row[0], row[1].start))
    return Section(
        "Salts and rotations",
        [
            "A salt is named here by its cache scope and its version in Vault. A version counts from when it was "
            "written to Vault; each gateway replica takes it up moments later."
        ],
        [
            Table(
                "salts/tenant-versions.csv",
                "Which salt version each tenant had in the period",
                ["Tenant", "Cache scope", "Scope id", "Version", "From", "Until"],
                (
                    (
                        slug,
                        _scope(salt),
                        salt.scope_id,
                        salt.number,
                        spell.start,
                        None if spell.end == NEVER else spell.end,
                    )
                    for slug, spell, salt in spells
                ),
            ),
            Table(
                "salts/rotations.csv",
                "Salts asked for, or destroyed, in the period",
                ["Cache scope", "Version", "Asked for", "By", "Reason", "Ticket", "Written", "Destroyed"],
                _rotations(period),
            ),
        ],
    )


def _scope(salt: SaltVersion) -> str:
    return f"Sharing group {salt.scope}" if salt.scope.group_id else salt.scope.tenant_slug or str(salt.scope)


def _spells() -> Iterator[tuple[str, Period, SaltVersion]]:
    """A tenant has its group's salt while it is in a group that has one, and otherwise its own."""
    lives = list(_lives())
    sharers = defaultdict(list)
    for sharer in Sharer.objects.select_related("tenant"):
        if sharer.joined_at:
            sharers[sharer.group_id].append((sharer.tenant.slug, sharer.joined_at, sharer.left_at))

    away = defaultdict(list)
    for salt, life in lives:
        for slug, joined, left in sharers[salt.scope.group_id] if salt.scope.group_id else ():
            if spell := life.clip(joined, left):
                away[slug].append((spell.start, spell.end))
                yield slug, spell, salt
    for salt, life in lives:
        if slug := salt.scope.tenant_slug:
            yield from ((slug, spell, salt) for spell in life.without(away[slug]))


def _lives() -> Iterator[tuple[SaltVersion, Period]]:
    """Each salt serves until the next of its scope is written, or else until it is destroyed."""
    by_scope: dict[UUID, list[SaltVersion]] = defaultdict(list)
    for salt in SaltVersion.objects.select_related("scope__tenant", "scope__group").order_by("number"):
        by_scope[salt.scope_id].append(salt)
    for salts in by_scope.values():
        for salt, following in zip_longest(salts, salts[1:]):
            if salt.written_at:
                ends = (salt.destroyed_at, following.written_at if following else None)
                yield salt, Period(salt.written_at, min(filter(None, ends), default=NEVER))


def _rotations(period: Period) -> Iterator[tuple[Any, ...]]:
    salts = SaltVersion.objects.filter(period.holds("requested_at") | period.holds("destroyed_at"))
    for salt in salts.select_related("scope__tenant", "scope__group").order_by("requested_at"):
        asked = (salt.requested_at, salt.requested_by, salt.reason, salt.ticket)
        yield _scope(salt), salt.number, *asked, salt.written_at, salt.destroyed_at
