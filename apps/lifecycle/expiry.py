"""Grants and keys run out. The gateway refuses an expired one by its own clock, and this keeps the record."""

from datetime import timedelta

from django.db.models import F, Q, Value
from django.urls import reverse
from django.utils import timezone
from django.utils.formats import date_format

from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import SYSTEM
from apps.gateways.models import Key
from apps.jobs.services import push_config
from apps.notifications.services import notify
from apps.tenants.models import Grant, Tenant
from apps.tenants.services.grants import end_grant, stop_breaches

REMIND_DAYS_BEFORE = (30, 7, 1)


@serial()
def expire_grants() -> None:
    expired = list(Grant.objects.current().filter(expires_at__lte=timezone.now()).select_related("tenant"))
    for grant in expired:
        end_grant(SYSTEM, grant, "Expired")
    for tenant in {grant.tenant for grant in expired}:
        _tell(tenant, f"The access of {tenant} has expired")
    # Besides expiry, this takes up what an offboarding or an upgrade has changed.
    stop_breaches(SYSTEM)


@serial()
def shorten_keys() -> None:
    """A class that has become stricter binds the keys made before, counted from now so that none stops unannounced."""
    now = timezone.now()
    longest = F("tenant__data_class__max_key_age_days") * Value(timedelta(days=1))
    for key in Key.objects.active().filter(expires_at__gt=now + longest).select_related("tenant__data_class"):
        tenant, days = key.tenant, key.tenant.data_class.max_key_age_days
        key.expires_at = now + timedelta(days=days)
        key.save(update_fields=["expires_at"])
        record(SYSTEM, Action.KEY_SHORTENED, key, tenant=tenant.slug, expires_at=key.expires_at)
        body = f"A key for {tenant.data_class} data lasts {days} days at most. Rotate it within that time."
        link = reverse("tenant-keys", args=[tenant.slug])
        notify(tenant.owners, f"The key {key} of {tenant} expires sooner", body=body, link=link)
        push_config()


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
