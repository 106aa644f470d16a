"""The record of a backup, and what makes a restored database safe to serve from."""

import time
from collections.abc import Collection
from datetime import datetime

from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db.models import F
from django.db.models.functions import Greatest
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import User
from apps.accounts.services.notifications import notify
from apps.audit.actions import Action
from apps.audit.models import Entry
from apps.audit.services import record
from apps.chargeback.services.numbering import start_epoch
from apps.common.locks import serial
from apps.common.permissions import SYSTEM, Actor, Permission, require
from apps.gateways.models import Gateway, Key, KeyHold
from apps.gateways.services.keys import revoke_key
from apps.jobs.services import push_config
from apps.salts import services as salts
from apps.salts.models import CacheScope, SaltState

REASON = "Restored from a backup"


@serial()
def record_backup(actor: Actor, file: str) -> None:
    """Its target is the newest entry: the backup holds the installation as it was then."""
    record(actor, Action.BACKED_UP, Entry.objects.first() or Entry(number=0), file=file)


@serial()
def begin_anew(actor: Actor, backup_made_at: datetime) -> KeyHold:
    """Holds the keys, and starts epochs for the numbers that the lost installation may have gone on to use."""
    hold = KeyHold.objects.create(backup_made_at=backup_made_at)
    # No installation publishes a config every second of its life, so none has come this far.
    config_epoch = int(time.time())
    Gateway.objects.update(wanted_version=Greatest(F("wanted_version"), config_epoch), published_version=0)
    record(actor, Action.RESTORED, hold, backup_made_at=backup_made_at, config_epoch=config_epoch)
    start_epoch(actor)
    Session.objects.all().delete()
    notify(
        User.objects.holding(Permission.CONFIRM_RESTORE),
        "No key is served until you have confirmed the list",
        body="This installation was restored from a backup. Keys that were revoked after it was made are back.",
        link=reverse("restore"),
    )
    return hold


def replace_salts(actor: Actor) -> int:
    """The new Vault holds none of the old ones."""
    scopes = list(CacheScope.objects.filter(versions__state=SaltState.IN_USE))
    for scope in scopes:
        salts.destroy_older(salts.write_salt(salts.request_salt(actor, scope, REASON)))
    return len(scopes)


@serial()
def confirm_keys(actor: User, *, revoke: Collection[str] = ()) -> None:
    """Revokes the keys with these ids, and lets all the others be served."""
    require(actor, Permission.CONFIRM_RESTORE)
    if not (hold := KeyHold.in_force()):
        raise ValidationError("No keys are waiting to be confirmed.")
    doomed = Key.objects.active().filter(pk__in=revoke).select_related("tenant")
    if unknown := set(revoke) - {key.pk for key in doomed}:
        raise ValidationError({"revoke": f"These are not on the list: {', '.join(sorted(unknown))}."})
    for key in doomed:
        # An operator may not revoke a key at other times.
        revoke_key(SYSTEM, key, f"{actor} left it out after a restore")
    KeyHold.objects.filter(confirmed_at=None).update(confirmed_at=timezone.now())
    record(actor, Action.KEYS_CONFIRMED, hold, served=Key.objects.active().count(), revoked=sorted(revoke))
    push_config()
