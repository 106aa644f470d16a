from typing import IO, Any

from django.core.exceptions import ValidationError

from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.common.validation import save_changes
from apps.usage.importing.formats.field_map import FieldMap
from apps.usage.importing.models import SavedMap
from apps.usage.importing.reading.files import field_names
from apps.usage.importing.reading.rows import Unreadable
from apps.usage.importing.services.imports import MOST_UPLOADED_CHARACTERS


@serial()
def save_map(actor: Actor, saved: SavedMap, *, name: str, settings: Any) -> SavedMap:
    require(actor, Permission.IMPORT_LOGS)
    checked = FieldMap.of(settings, whole=True)
    if changes := save_changes(saved, {"name": name, "settings": dict(checked.settings)}):
        record(actor, Action.FIELD_MAP_SAVED, saved, changes=changes)
    return saved


@serial()
def remove_map(actor: Actor, saved: SavedMap) -> None:
    """Calls that were imported through it stay."""
    require(actor, Permission.IMPORT_LOGS)
    if SavedMap.objects.filter(pk=saved.pk).exists():
        record(actor, Action.FIELD_MAP_REMOVED, saved, settings=saved.settings)
        saved.delete()


def find_map(name: str, changes: Any = None) -> FieldMap:
    """A saved map, or none, with one import's own settings on top."""
    if changes is not None and not isinstance(changes, dict):
        return FieldMap.of(changes)
    if not name:
        return FieldMap.of(changes or {})
    if not (saved := SavedMap.objects.filter(name=name).first()):
        raise ValidationError({"field_map": f"No field map is saved as `{name}`."})
    return FieldMap.of(saved.settings | (changes or {}))


def sample_fields(file: IO[bytes]) -> list[str]:
    """The names of a log's fields. Nothing of it is kept."""
    try:
        names = field_names(file, (), MOST_UPLOADED_CHARACTERS)
    except Unreadable as error:
        raise ValidationError({"file": str(error)}) from None
    if not names:
        raise ValidationError({"file": "The file has no record with named fields."})
    return names
