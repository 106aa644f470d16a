"""What befalls a key in LiteLLM. These are steps of other services and of jobs, so they check no permission."""

from collections.abc import Collection, Iterable
from datetime import timedelta

from django.core.exceptions import ValidationError
from django.urls import reverse
from django.utils import timezone

from apps.accounts.services.notifications import notify
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import SYSTEM, Actor
from apps.gateways.drivers.litellm.state import VirtualKey
from apps.gateways.models import Adoption, Key, LiteLLM
from apps.jobs.services import push_config
from apps.tenants.models import Tenant

# No web request lasts this long.
PENDING_AT_MOST = timedelta(minutes=5)


@serial()
def activate(key: Key) -> None:
    if not Key.objects.filter(pk=key.pk, revoked_at=None).update(pending=False):
        raise ValidationError("The key was revoked while it was being made.")
    key.refresh_from_db()
    push_config()


@serial()
def void(actor: Actor, key: Key, reason: str) -> None:
    """The row stays, so that the key is removed from LiteLLM if it did arrive there."""
    if Key.objects.filter(pk=key.pk, pending=True, revoked_at=None).update(revoked_at=timezone.now()):
        record(actor, Action.KEY_VOIDED, key, tenant=key.tenant.slug, reason=reason)
        push_config()


def void_abandoned(gateway: LiteLLM) -> None:
    for key in gateway.keys.filter(pending=True, revoked_at=None, created_at__lt=timezone.now() - PENDING_AT_MOST):
        void(SYSTEM, key, "The request that was creating it did not finish.")


@serial()
def note_presence(gateway: LiteLLM, *, present: Collection[str], gone: Collection[str]) -> None:
    """By digest. The owners of a key that should still work hear once that it is gone."""
    gateway.keys.filter(digest__in=present).exclude(gone_at=None).update(gone_at=None)
    newly_gone = gateway.keys.filter(digest__in=gone, gone_at=None)
    for key in newly_gone.active().select_related("tenant"):
        record(SYSTEM, Action.KEY_LOST, key, tenant=key.tenant.slug)
        body = "Someone deleted it in LiteLLM, and its text is kept nowhere. Rotate it to get a new one."
        link = reverse("tenant-keys", args=[key.tenant.slug])
        notify(key.tenant.owners, f"The key {key} of {key.tenant} needs reissue", body=body, link=link)
    newly_gone.update(gone_at=timezone.now())


@serial()
def adopt(adoption: Adoption, tenant: Tenant, found: Iterable[VirtualKey]) -> None:
    """From now on these keys are the tenant's: its salt, its limits, and its class's greatest key age."""
    tenant.refresh_from_db()
    if tenant.offboarded or not Adoption.objects.filter(pk=adoption.pk, tenant=None).update(tenant=tenant):
        return
    now = timezone.now()
    latest = now + timedelta(days=tenant.data_class.max_key_age_days)
    creator = tenant.approvers.earliest("pk")
    for each in found:
        if each.works(now) and not Key.objects.filter(digest=each.token).exists():
            key = tenant.keys.create(
                gateway=adoption.gateway,
                adopted=True,
                name=each.label[:100],
                digest=each.token,
                last_four=(each.key_name or "")[-4:],
                created_by=creator,
                expires_at=min(each.expires_at or latest, latest),
            )
            record(SYSTEM, Action.KEY_ADOPTED, key, tenant=tenant.slug, team=adoption.team_id, until=key.expires_at)
    body = f"They go on working, now with its salt. Rotate them before they expire, by {latest:%Y-%m-%d} at the latest."
    link = reverse("tenant-keys", args=[tenant.slug])
    notify(tenant.owners, f"The LiteLLM keys of {tenant} are adopted", body=body, link=link)
    push_config()
