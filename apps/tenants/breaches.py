"""Where the placement policy, as it is now, objects to what was approved earlier."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date

from django.utils import timezone

from apps.tenants.fleet import Fleet
from apps.tenants.models import Grant, PolicyException, Sharer, SharingGroup, Tenant
from apps.tenants.placement import Reason


@dataclass(frozen=True)
class Breach:
    tenant: Tenant
    # A model on a pool, or a sharing group.
    where: str
    reason: Reason
    # It covers the reason's words and neighbours, so an exception does not stretch to a breach that grew worse.
    key: str
    exception: PolicyException | None = None

    @property
    def description(self) -> str:
        return f"{self.where}: {self.reason.text}"


def find_breaches(today: date | None = None) -> list[Breach]:
    """In a fixed number of queries. A later `today` also finds the retirements that are still to come."""
    standing = PolicyException.objects.filter(withdrawn_at=None, until__gte=timezone.localdate())
    exceptions = {each.breach: each for each in standing.select_related("granted_by")}
    fleet = Fleet(today)
    found = {breach.key: breach for breach in (*_of_grants(fleet), *_of_groups(fleet))}
    return [replace(breach, exception=exceptions.get(key)) for key, breach in found.items()]


def _of_grants(fleet: Fleet) -> Iterator[Breach]:
    grants = Grant.objects.current().select_related("tenant__data_class", "model__cleared_for", "pool")
    for grant in grants.order_by("tenant__name", "pk"):
        tenant = grant.tenant
        for reason in fleet.reasons(tenant.slug, tenant, grant.model, grant.pool):
            yield _breach(tenant, str(grant), f"grant {grant.model_id} {grant.pool_id}", reason)


def _of_groups(fleet: Fleet) -> Iterator[Breach]:
    groups: dict[SharingGroup, list[Tenant]] = defaultdict(list)
    for sharer in Sharer.objects.active().select_related("group", "tenant__data_class"):
        groups[sharer.group].append(sharer.tenant)
    for group, tenants in groups.items():
        for tenant in tenants:
            for reason in fleet.reasons_against_sharing(tenant.slug, tenant, tenants):
                yield _breach(tenant, f"Sharing group {group}", f"group {group.pk}", reason)


def _breach(tenant: Tenant, where: str, place_id: str, reason: Reason) -> Breach:
    identity = repr((tenant.pk, place_id, reason.rule.value, reason.with_neighbours))
    return Breach(tenant, where, reason, hashlib.sha256(identity.encode()).hexdigest()[:32])
