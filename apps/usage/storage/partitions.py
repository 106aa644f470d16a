"""One partition of the raw table for each UTC day, made when its first record arrives."""

from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta

from django.db import connection, transaction


def ensure(moments: Iterable[datetime]) -> None:
    days = {moment.astimezone(UTC).date() for moment in moments}
    if not _missing(days):
        return
    with transaction.atomic(), connection.cursor() as cursor:
        # This lock keeps out other makers of partitions, but neither readers nor writers.
        cursor.execute("LOCK TABLE ONLY usage_record IN SHARE UPDATE EXCLUSIVE MODE")
        for day in _missing(days):
            # In two steps, because CREATE TABLE ... PARTITION OF would lock everyone out.
            cursor.execute(f"CREATE TABLE {_name(day)} (LIKE usage_record)")
            cursor.execute(
                f"ALTER TABLE usage_record ATTACH PARTITION {_name(day)}"
                f" FOR VALUES FROM ('{day} 00:00Z') TO ('{day + timedelta(days=1)} 00:00Z')"
            )


def _missing(days: set[date]) -> list[date]:
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT relname FROM pg_class JOIN pg_inherits ON inhrelid = oid"
            " WHERE inhparent = 'usage_record'::regclass AND relname = ANY(%s)",
            [[_name(day) for day in days]],
        )
        present = {name for (name,) in cursor.fetchall()}
    return sorted(day for day in days if _name(day) not in present)


def _name(day: date) -> str:
    return f"usage_record_{day:%Y%m%d}"
