"""One partition of the raw table for each UTC day, made when its first record arrives."""

from datetime import date, timedelta

from django.db import connection, transaction

_PREFIX = "usage_record_"


def ensure(days: set[date]) -> None:
    if days <= present():
        return
    with transaction.atomic(), connection.cursor() as cursor:
        # This lock keeps out other makers of partitions, but neither readers nor writers.
        cursor.execute("LOCK TABLE ONLY usage_record IN SHARE UPDATE EXCLUSIVE MODE")
        for day in sorted(days - present()):
            # In two steps, because CREATE TABLE ... PARTITION OF would lock everyone out.
            cursor.execute(f"CREATE TABLE {_name(day)} (LIKE usage_record)")
            cursor.execute(
                f"ALTER TABLE usage_record ATTACH PARTITION {_name(day)}"
                f" FOR VALUES FROM ('{day} 00:00Z') TO ('{day + timedelta(days=1)} 00:00Z')"
            )


def present() -> set[date]:
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT relname FROM pg_class JOIN pg_inherits ON inhrelid = oid WHERE inhparent = 'usage_record'::regclass"
        )
        return {date.fromisoformat(name.removeprefix(_PREFIX)) for (name,) in cursor.fetchall()}


def drop(day: date) -> int:
    """Returns how many records went. Call it under `lock.alone`."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT count(*) FROM {_name(day)}")
        (records,) = cursor.fetchone()
        cursor.execute(f"DROP TABLE {_name(day)}")
    return records


def size() -> int:
    """In bytes, with the indexes."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT coalesce(sum(pg_total_relation_size(relid)), 0) FROM pg_partition_tree('usage_record')")
        return int(cursor.fetchone()[0])


def _name(day: date) -> str:
    return f"{_PREFIX}{day:%Y%m%d}"
