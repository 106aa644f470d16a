"""A round of recertification runs from one completion of that task to the next."""

import msgspec
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import Exists, OuterRef, QuerySet, Subquery
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import Permission, require
from apps.operations.register.access import access_of
from apps.operations.register.kinds import DutyKind
from apps.operations.register.models import Completion, Recertification
from apps.tenants.models import Tenant, conflict_of_interest


def this_round() -> QuerySet:
    """Every tenant that is not offboarded. Adds `recertified`, and the latest `recertified_at` and `recertified_by`."""
    earlier = Recertification.objects.filter(tenant=OuterRef("pk"))
    last_round = Completion.objects.filter(duty=DutyKind.ACCESS_RECERTIFICATION).first()
    return Tenant.objects.current().annotate(
        recertified=Exists(earlier.filter(created_at__gt=last_round.done_at) if last_round else earlier),
        recertified_at=Subquery(earlier.values("created_at")[:1]),
        recertified_by=Subquery(earlier.values("reviewer__email")[:1]),
    )


def waiting() -> QuerySet[Tenant]:
    return this_round().filter(recertified=False)


def next_for(user: User) -> Tenant | None:
    return waiting().exclude(conflict_of_interest(user.pk, OuterRef("pk"), timezone.now())).first()


def refusal(user: User, tenant: Tenant) -> str:
    """Why this reviewer cannot recertify this tenant, or empty."""
    if tenant.offboarded:
        return f"{tenant} is offboarded, so it has no access to recertify."
    if tenant.is_insider(user):
        return f"You belong to {tenant}, or did until recently, so a colleague in security must recertify it."
    return ""


@serial()
def recertify(user: User, tenant: Tenant, *, fingerprint: str, note: str = "") -> Recertification:
    require(user, Permission.REVIEW_REQUESTS)
    tenant.refresh_from_db()
    if reason := refusal(user, tenant):
        raise PermissionDenied(reason)
    access = access_of(tenant)
    if fingerprint != access.fingerprint:
        raise ValidationError("Its members, keys or grants have changed since you looked. Go through them again.")
    copy = msgspec.to_builtins(access)
    record(user, Action.ACCESS_RECERTIFIED, tenant, tenant=tenant.slug, note=note, access=copy)
    return Recertification.objects.create(tenant=tenant, reviewer=user, note=note, access=copy)
