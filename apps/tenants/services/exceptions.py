"""Dated exceptions to the policy. One lapses by itself, since only those whose day has not passed are looked at."""

from datetime import date, timedelta

from django.core.exceptions import ValidationError
from django.utils import timezone

from apps.accounts.models import User
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import Permission, require
from apps.common.validation import required
from apps.notifications.services import notify
from apps.tenants.breaches import Breach, find_breach
from apps.tenants.models import PolicyException, Tenant
from apps.tenants.services.grants import stop_breaches

MAX_DAYS = 180


def require_grantor(actor: User, tenant: Tenant) -> None:
    require(actor, Permission.SET_POLICY)
    tenant.require_outsider(actor, "grant its exception")


@serial()
def grant(actor: User, breach: Breach, *, until: date, reason: str) -> PolicyException:
    """It replaces any earlier exception for the same breach."""
    tenant, today = breach.tenant, timezone.localdate()
    require_grantor(actor, tenant)
    reason = required(reason, "reason", "Say why this breach may stand.")
    latest = today + timedelta(days=MAX_DAYS)
    if not today < until <= latest:
        raise ValidationError({"until": f"Choose a day after today, and no later than {latest}."})
    if breach.starts_on and until < breach.starts_on:
        raise ValidationError({"until": f"The breach begins only on {breach.starts_on}."})
    if not find_breach(breach.key):
        raise ValidationError("This breach has changed or gone. Look at the list again.")

    PolicyException.objects.standing().filter(breach=breach.identity).update(withdrawn_at=timezone.now())
    exception = tenant.exceptions.create(
        breach=breach.identity,
        extent=sorted(breach.reason.extent),
        description=breach.description,
        until=until,
        reason=reason,
        granted_by=actor,
    )
    _announce(actor, Action.EXCEPTION_GRANTED, exception, reason, f"{tenant} has an exception until {until}")
    stop_breaches(actor)
    return exception


@serial()
def withdraw(actor: User, exception: PolicyException, *, reason: str) -> None:
    require(actor, Permission.SET_POLICY)
    reason = required(reason, "reason", "Say why the exception is being withdrawn.")
    if not PolicyException.objects.standing().filter(pk=exception.pk).update(withdrawn_at=timezone.now()):
        raise ValidationError("This exception has lapsed or been withdrawn already.")
    exception.refresh_from_db()
    _announce(actor, Action.EXCEPTION_WITHDRAWN, exception, reason, f"An exception for {exception.tenant} is withdrawn")
    stop_breaches(actor)


def _announce(actor: User, action: Action, exception: PolicyException, reason: str, subject: str) -> None:
    tenant, breach = exception.tenant, exception.description
    record(actor, action, exception, tenant=tenant.slug, breach=breach, until=exception.until, reason=reason)
    # Without the reason, which may name a neighbour.
    notify(tenant.owners, subject, body=breach, link=tenant.get_absolute_url())
