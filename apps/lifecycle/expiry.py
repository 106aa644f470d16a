"""Grants run out. The gateway refuses an expired one by its own clock, and this keeps the record."""

from datetime import timedelta

from django.db.models import F, Q
from django.urls import reverse
from django.utils import timezone
from django.utils.formats import date_format

from apps.accounts.services.notifications import notify
from apps.common.locks import serial
from apps.common.permissions import SYSTEM
from apps.tenants.models import Grant, Tenant
from apps.tenants.services.grants import end_grant

REMIND_DAYS_BEFORE = (30, 7, 1)


@serial()
def expire_grants() -> None:
    expired = list(Grant.objects.current().filter(expires_at__lte=timezone.now()).select_related("tenant"))
    for grant in expired:
        end_grant(SYSTEM, grant, "Expired")
    for tenant in {grant.tenant for grant in expired}:
        _tell(tenant, f"The access of {tenant} has expired")


@serial()
def remind_of_expiry() -> None:
    now = timezone.now()
    due = Q()
    for before in (timedelta(days=days) for days in REMIND_DAYS_BEFORE):
        due |= Q(expires_at__lte=now + before) & (Q(reminded_at=None) | Q(reminded_at__lt=F("expires_at") - before))
    grants = Grant.objects.live().filter(due, expires_at__gt=now)
    for tenant, expires_at in {grant.tenant: grant.expires_at for grant in grants.select_related("tenant")}.items():
        _tell(tenant, f"The access of {tenant} expires on {date_format(timezone.localdate(expires_at))}")
    grants.update(reminded_at=now)


def _tell(tenant: Tenant, subject: str) -> None:
    body = "Request a renewal to go on. Keys and salt are kept."
    notify(tenant.owners, subject, body=body, link=reverse("request-change", args=[tenant.slug]))
