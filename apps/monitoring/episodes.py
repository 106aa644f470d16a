"""Turns what detectors find into alerts: one for each episode, however often it is found."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from apps.accounts.models import User
from apps.catalog.models import Pool
from apps.common.locks import serial
from apps.common.permissions import Permission
from apps.monitoring.detectors.finding import Finding
from apps.monitoring.models import Alert, AlertKind
from apps.notifications.services import notify
from apps.tenants.models import Tenant

# An episode ends once it has not been found for this long, so that a condition that comes and goes is one alert.
QUIET = {
    AlertKind.BUDGET: timedelta(),
    AlertKind.OBJECTIVE: timedelta(hours=1),
    AlertKind.SLOWDOWN: timedelta(hours=1),
    AlertKind.FEED: timedelta(minutes=10),
    AlertKind.ENDPOINT: timedelta(minutes=2),
    AlertKind.BYPASS: timedelta(hours=1),
    AlertKind.PROBING: timedelta(hours=1),
}
# Who is told, besides a tenant's owners of its own alerts.
TOLD = {
    AlertKind.BUDGET: Permission.MANAGE_BILLING,
    AlertKind.OBJECTIVE: Permission.MANAGE_POOLS,
    AlertKind.SLOWDOWN: Permission.MANAGE_POOLS,
    AlertKind.FEED: Permission.MANAGE_POOLS,
    AlertKind.ENDPOINT: Permission.MANAGE_POOLS,
    AlertKind.BYPASS: Permission.ACKNOWLEDGE_ALERTS,
    AlertKind.PROBING: Permission.CONTROL_TENANTS,
}


@dataclass(frozen=True)
class Sighting:
    subject: str
    finding: Finding
    tenant: Tenant | None = None
    pool: Pool | None = None


@serial()
def update(kind: AlertKind, sightings: Iterable[Sighting], now: datetime, *, unjudged: Collection[str] = ()) -> None:
    """`sightings` are all of this kind that hold now. Subjects that could not be judged stay as they are."""
    found = {sighting.subject: sighting for sighting in sightings}
    ongoing = Alert.objects.ongoing().filter(kind=kind)
    ongoing.filter(subject__in=found).update(last_seen_at=now)
    ongoing.exclude(subject__in=[*found, *unjudged]).filter(last_seen_at__lte=now - QUIET[kind]).update(ended_at=now)
    for subject in sorted(found.keys() - set(ongoing.values_list("subject", flat=True))):
        _raise(kind, found[subject], now)


def _raise(kind: AlertKind, sighting: Sighting, now: datetime) -> None:
    finding, about = sighting.finding, sighting.tenant or sighting.pool
    alert = Alert.objects.create(
        kind=kind,
        subject=sighting.subject,
        tenant=sighting.tenant,
        pool=sighting.pool,
        title=f"{about}: {finding.title}" if about else finding.title,
        advice=finding.advice,
        evidence=finding.evidence,
        memo=finding.memo,
        raised_at=now,
        last_seen_at=now,
    )
    body = "\n".join([*(f"{label}: {value}" for label, value in finding.evidence), "", finding.advice])
    notify(_audience(alert), alert.title, link=alert.get_absolute_url(), body=body)


def _audience(alert: Alert) -> list[User]:
    staff = User.objects.holding(TOLD[AlertKind(alert.kind)])
    if alert.tenant is None:
        return list(staff)
    if alert.tenants_own:
        return [*staff, *alert.tenant.owners]
    members = alert.tenant.memberships.values("user")
    # If all of security belongs to the tenant, operators and auditors hear of it in their place.
    others = User.objects.holding(Permission.VIEW_INFRASTRUCTURE)
    return list(staff.exclude(pk__in=members) or others.exclude(pk__in=members))
