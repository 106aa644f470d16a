"""One row for each grant that was live during the day, in a fixed number of queries."""

from dataclasses import dataclass
from datetime import date

from django.db import models
from django.db.models import Prefetch
from django.utils import timezone

from apps.catalog.models import ServedModel
from apps.gateways.models import Key
from apps.operations.periods import Period
from apps.operations.reach.history import History
from apps.tenants.models import Grant, MemberRole


class Access(models.TextChoices):
    REACHABLE = "reachable", "Could reach it"
    NO_KEY = "no_key", "Had no valid key"
    SUSPENDED = "suspended", "Suspended"


@dataclass(frozen=True)
class Reach:
    grant: Grant
    access: Access
    # When the grant was live, the tenant not suspended and some key valid.
    periods: list[Period]
    keys: list[Key]
    data_classes: list[str]
    owners: list[str]
    members: list[str]

    @property
    def approvers(self) -> list[str]:
        return [user.email for user in self.grant.approvers.all()]


def who_could_reach(model: ServedModel, day: date) -> list[Reach]:
    whole = Period.of_day(day)
    period = whole.clip(whole.start, timezone.now())
    keys = Key.objects.filter(created_at__lt=period.end, expires_at__gt=period.start).order_by("created_at")
    grants = list(
        model.grants.filter(live_at__lt=period.end, expires_at__gt=period.start)
        .exclude(ended_at__lte=period.start)
        .select_related("tenant", "pool")
        .prefetch_related(
            "approvers", "tenant__suspensions", Prefetch("tenant__keys", keys.select_related("created_by"))
        )
        .order_by("tenant__name", "pk")
    )
    history = History({grant.tenant.slug for grant in grants}, period.end)
    return [
        _reach(grant, live, history)
        for grant in grants
        if grant.live_at and (live := period.clip(grant.live_at, grant.ended_at, grant.expires_at))
    ]


def _reach(grant: Grant, live: Period, history: History) -> Reach:
    tenant = grant.tenant
    allowed = live.without((each.started_at, each.ended_at) for each in tenant.suspensions.all())
    usable = [
        (key, span)
        for key in tenant.keys.all()
        for part in allowed
        if (span := part.clip(key.created_at, key.revoked_at, key.expires_at))
    ]
    # What is left of the day once the gaps between the keys are taken out: overlapping keys make one period.
    gaps = live.without((span.start, span.end) for _, span in usable)
    periods = live.without((gap.start, gap.end) for gap in gaps)
    return Reach(
        grant=grant,
        access=Access.REACHABLE if periods else Access.NO_KEY if allowed else Access.SUSPENDED,
        periods=periods,
        keys=list(dict.fromkeys(key for key, _ in usable)),
        data_classes=history.data_classes(tenant.slug, live),
        owners=history.people(tenant.slug, MemberRole.OWNER, [live]),
        members=history.people(tenant.slug, MemberRole.MEMBER, [live]),
    )
