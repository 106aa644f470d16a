"""Statement numbers: a prefix, an epoch, and a count that has no gaps within the epoch."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

from django.db.models import Max
from django.utils import timezone

from apps.audit.actions import Action
from apps.audit.services import record
from apps.chargeback.models import BillingSettings, Epoch, Statement
from apps.common.locks import serial
from apps.common.permissions import SYSTEM, Actor, Permission, require

FIRST_EPOCH = 1
_ORIGIN = datetime(2020, 1, 1, tzinfo=UTC)
_RANDOM_BITS = 15
# Crockford's, which has no letter that could be read as a digit.
_DIGITS = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"


def current_epoch() -> int:
    return Epoch.objects.aggregate(last=Max("number", default=FIRST_EPOCH))["last"]


@serial()
def start_epoch(actor: Actor = SYSTEM, *, reason: str = "Restored from a backup.") -> Epoch:
    """Call it after a restore: the lost copy may have issued numbers that this one does not know of.

    Counting up would not do, since every restore of one backup would reach the same epoch. So it is the present
    second, which no earlier copy has seen, and random bits in case a clock was set back.
    """
    require(actor, Permission.MANAGE_BILLING)
    second = int((timezone.now() - _ORIGIN).total_seconds())
    later = max(second, (current_epoch() >> _RANDOM_BITS) + 1)
    epoch = Epoch.objects.create(number=later << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS), reason=reason)
    record(actor, Action.BILLING_SETTINGS_CHANGED, epoch, epoch=_label(epoch.number), reason=reason)
    return epoch


def give_numbers(statements: Sequence[Statement]) -> None:
    """Under `serial()`, and from the rows themselves: a database sequence would skip after a rollback."""
    epoch, prefix = current_epoch(), BillingSettings.load().number_prefix
    last = Statement.objects.filter(epoch=epoch).aggregate(last=Max("sequence", default=0))["last"]
    for sequence, statement in enumerate(statements, start=last + 1):
        statement.epoch, statement.sequence = epoch, sequence
        statement.number = f"{prefix}-{_label(epoch)}-{sequence:06}"
    Statement.objects.bulk_update(statements, ["epoch", "sequence", "number"], batch_size=200)


def _label(epoch: int) -> str:
    higher, digit = divmod(epoch, len(_DIGITS))
    return (_label(higher) if higher else "") + _DIGITS[digit]
