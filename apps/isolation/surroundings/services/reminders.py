"""A demanded probe is run by hand on another host, so someone must be asked for it."""

from datetime import timedelta

from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import User
from apps.catalog.models import Pool
from apps.common.locks import serial
from apps.common.permissions import Permission
from apps.isolation.surroundings.evidence import standings
from apps.notifications.models import Notification
from apps.notifications.services import notify
from apps.tenants.models import Grant

NOTICE = timedelta(days=14)
REPEAT_AFTER = timedelta(days=7)


@serial()
def ask_for_probes() -> None:
    demanding = Grant.objects.current().filter(tenant__data_class__needs_network_probe=True)
    for pool in Pool.objects.filter(pk__in=demanding.values("pool")):
        for standing in standings(pool):
            if standing.gap:
                body = f"A tenant's data class demands it. {standing.gap}"
                _ask(pool, f"{pool} needs a network probe from {standing.source}", body)
            elif standing.probe and standing.probe.good_until - NOTICE <= timezone.now():
                body = f"The last one is good until {timezone.localdate(standing.probe.good_until)}."
                _ask(pool, f"{pool} will soon need a new network probe from {standing.source}", body)


def _ask(pool: Pool, subject: str, body: str) -> None:
    link = reverse("pool-network", args=[pool.slug])
    told = Notification.objects.filter(subject=subject, link=link, created_at__gt=timezone.now() - REPEAT_AFTER)
    for permission in (Permission.MANAGE_POOLS, Permission.REVIEW_REQUESTS):
        notify(User.objects.holding(permission).exclude(pk__in=told.values("user")), subject, body=body, link=link)
