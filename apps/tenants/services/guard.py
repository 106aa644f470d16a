"""Stands between an edit and the tenants that it would put in breach."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from django.db import transaction
from django.urls import reverse

from apps.accounts.models import User
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission
from apps.notifications.services import notify
from apps.tenants.breaches import Breach, find_breaches, fingerprint, new_or_worse
from apps.tenants.models import Tenant
from apps.tenants.services.grants import stop_breaches

T = TypeVar("T")
# Makes the edit, and puts the list of who is affected in its audit entry. It is run twice: the first time is undone.
Change = Callable[[Sequence[str]], T]


class WouldBreach(Exception):
    """Nothing was saved. The same edit with this `acknowledgement` is, as long as the list stays the same."""

    def __init__(self, breaches: list[Breach]) -> None:
        self.breaches = breaches
        self.acknowledgement = fingerprint(breaches)
        super().__init__(f"This change would put {_count(breaches)} in breach. Nothing was saved.")


@serial()
def rehearse(change: Change[object], acknowledgement: str) -> list[Breach]:
    """Saves nothing. Returns the breaches that the change would cause, if they are the ones acknowledged."""
    before = find_breaches(upcoming=True)
    with transaction.atomic():
        change(())
        caused = new_or_worse(before, find_breaches(upcoming=True))
        transaction.set_rollback(True)
    if caused and acknowledgement != fingerprint(caused):
        raise WouldBreach(caused)
    return caused


@serial()
def guarded(actor: Actor, change: Change[T], acknowledgement: str) -> T:
    caused = rehearse(change, acknowledgement)
    result = change([f"{breach.tenant.slug}: {breach.description}" for breach in caused])
    stop_breaches(actor)
    if caused:
        _tell(actor, caused)
    return result


def _tell(actor: Actor, breaches: list[Breach]) -> None:
    lines = defaultdict(list)
    for breach in breaches:
        lines[breach.tenant.pk].append(f"{breach.description} {breach.effect}")
    for tenant in Tenant.objects.filter(pk__in=lines).prefetch_related("memberships__user"):
        advice = "Request a change that moves it, or ask security for an exception."
        body = "\n".join([*lines[tenant.pk], advice])
        notify(tenant.owners, f"A change puts {tenant} in breach of policy", body=body, link=tenant.get_absolute_url())
    notify(
        User.objects.holding(Permission.SET_POLICY),
        f"A change puts {_count(breaches)} in breach of policy",
        body=f"Acknowledged by {actor}.",
        link=reverse("breaches"),
    )


def _count(breaches: list[Breach]) -> str:
    count = len({breach.tenant for breach in breaches})
    return "1 tenant" if count == 1 else f"{count:,} tenants"
