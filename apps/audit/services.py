from collections.abc import Mapping
from datetime import date
from typing import Any

from django.db.models import Model, QuerySet
from django.utils import timezone

from apps.audit.actions import Action
from apps.audit.models import FIRST_HASH, Entry
from apps.common.locks import serial
from apps.common.permissions import Actor


@serial()
def record(actor: Actor, action: Action, target: Model, /, *, tenant: str = "", **details: Any) -> Entry:
    """Appends to the log. Call it in the transaction of the change, so that both happen or neither."""
    last = Entry.objects.values_list("number", "hash").first()
    number, previous = last or (0, FIRST_HASH)
    entry = Entry(
        number=number + 1,
        time=timezone.now(),
        actor=getattr(actor, "email", str(actor)),
        actor_id=actor.pk,
        action=action.value,
        target=str(target),
        target_type=target._meta.label_lower,
        target_id=str(target.pk),
        tenant=tenant,
        details=_plain(details),
    )
    entry.hash = entry.hash_after(previous)
    entry.save(force_insert=True)
    return entry


def _plain(value: Any) -> Any:
    """Only what JSONB gives back unchanged, or the hash would not verify. That leaves out floats."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | QuerySet):
        return [_plain(item) for item in value]
    if isinstance(value, date):
        return value.isoformat()
    return getattr(value, "email", str(value))
