"""Rotates each salt before its data class's greatest age, in its owner's window and with notice."""

from collections import defaultdict
from datetime import datetime, timedelta

from django.urls import reverse
from django.utils import timezone
from django.utils.formats import date_format

from apps.common.locks import serial
from apps.common.permissions import SYSTEM
from apps.lifecycle.rotation import COLD_CACHE, rotate_scope
from apps.notifications.services import notify
from apps.salts import schedule
from apps.salts.models import CacheScope, SaltState
from apps.salts.selectors import deadlines, salts_in_use
from apps.tenants.models import Grant

# A turn that was missed by more than this, while workers were down, is planned again.
LATE = timedelta(hours=1)


@serial()
def plan_rotations() -> None:
    now, salts = timezone.now(), salts_in_use()
    scopes = {salt.scope_id: salt.scope for salt in salts.values()}
    pools: dict[CacheScope, set[int]] = defaultdict(set)
    for slug, pool in Grant.objects.current().values_list("tenant__slug", "pool"):
        if slug in salts:
            pools[scopes[salts[slug].scope_id]].add(pool)

    for scope_id, deadline in sorted(deadlines(salts).items(), key=lambda item: item[1]):
        scope = scopes[scope_id]
        # A stricter class may have brought the deadline forward since it was planned.
        is_planned = scope.rotates_at and now - LATE < scope.rotates_at <= max(deadline, now + schedule.SOON)
        if deadline > now + schedule.LOOK_AHEAD or is_planned:
            continue
        taken = [other.rotates_at for other in scopes.values() if other.rotates_at and pools[other] & pools[scope]]
        scope.rotates_at = schedule.plan(scope.window, now=now, deadline=deadline, taken=taken)
        scope.save(update_fields=["rotates_at"])
        _give_notice(scope, scope.rotates_at)


@serial()
def start_due_rotations() -> None:
    now = timezone.now()
    in_use = [salt.scope_id for salt in salts_in_use().values()]
    due = CacheScope.objects.filter(pk__in=in_use, rotates_at__range=(now - LATE, now))
    for scope in due.exclude(versions__state=SaltState.PENDING):
        rotate_scope(SYSTEM, scope, "Scheduled by the data class")


def _give_notice(scope: CacheScope, at: datetime) -> None:
    when = date_format(timezone.localtime(at), "DATETIME_FORMAT")
    for tenant in scope.tenants():
        link = reverse("tenant-isolation", args=[tenant.slug])
        notify(tenant.owners, f"The salt of {tenant} rotates on {when}", body=COLD_CACHE, link=link)
