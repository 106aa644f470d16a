from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError
from django.db import OperationalError, connection, transaction
from psycopg.errors import QueryCanceled

from apps.accounts.models import User
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.permissions import Permission, require
from apps.monitoring.request_log.filters import RecordFilter, position_of
from apps.usage.models import Record

PAGE_SIZE = 100
MOST_EXPORTED = 20_000
PATIENCE_SECONDS = 15


@dataclass(frozen=True)
class Found:
    # The latest first.
    records: list[Record]
    # The value of `before` for the next page, if there is one.
    following: str | None


def search(user: User, query: Mapping[str, Any]) -> Found:
    records = _look(user, query, PAGE_SIZE + 1)
    return Found(records[:PAGE_SIZE], position_of(records[PAGE_SIZE - 1]) if len(records) > PAGE_SIZE else None)


def export(user: User, query: Mapping[str, Any], kind: str) -> list[Record]:
    """All that match, or a refusal: a file that was cut short would pass for the whole."""
    records = _look(user, query, MOST_EXPORTED + 1, export=kind)
    if len(records) > MOST_EXPORTED:
        raise ValidationError(f"Over {MOST_EXPORTED:,} requests match. Narrow the search, or page through the API.")
    return records


def _look(user: User, query: Mapping[str, Any], most: int, **details: str) -> list[Record]:
    require(user, Permission.VIEW_REQUEST_LOG)
    filters = RecordFilter(query, Record.objects.order_by("-time", "-id"))
    if not filters.is_valid():
        raise ValidationError(filters.errors.as_data())
    asked = {name: value for name, value in filters.form.cleaned_data.items() if value not in (None, "")}
    # First, so that nothing is read off the record. The global lock is released before the slow part.
    record(user, Action.REQUEST_LOG_SEARCHED, user, filters=asked, **details)
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SELECT set_config('statement_timeout', %s, true)", [f"{PATIENCE_SECONDS}s"])
            return list(filters.qs[:most])
    except OperationalError as error:
        if not isinstance(error.__cause__, QueryCanceled):
            raise
        raise ValidationError(
            f"The search took over {PATIENCE_SECONDS} s. Name a tenant or a shorter period."
        ) from None
