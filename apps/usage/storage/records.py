"""Copies records into the raw table, and says which of them are new."""

from collections.abc import Iterable
from datetime import UTC

from django.db import connection
from msgspec.structs import astuple

from tenancy_gateway.record import UsageRecord

_COLUMNS = ", ".join(f'"{name}"' for name in UsageRecord.__struct_fields__)

# COPY cannot skip repeats, so it fills a table of the connection's own.
_PREPARE = "CREATE TEMPORARY TABLE IF NOT EXISTS usage_incoming (LIKE usage_record) ON COMMIT DELETE ROWS"
_COPY = f"COPY usage_incoming ({_COLUMNS}) FROM STDIN"
# In key order, so that two consumers with the same records queue up instead of deadlocking.
_MOVE = f"""
    WITH incoming AS (DELETE FROM usage_incoming RETURNING *)
    INSERT INTO usage_record ({_COLUMNS}) SELECT {_COLUMNS} FROM incoming ORDER BY time, id
    ON CONFLICT DO NOTHING RETURNING time, id
"""


def insert(records: Iterable[UsageRecord]) -> list[UsageRecord]:
    """Call this in a transaction, once the partitions exist."""
    distinct = {(record.time.astimezone(UTC), record.id): record for record in records}
    with connection.cursor() as cursor:
        cursor.execute(_PREPARE)
        with connection.wrap_database_errors, cursor.copy(_COPY) as copy:
            for record in distinct.values():
                copy.write_row(astuple(record))
        cursor.execute(_MOVE)
        if cursor.rowcount == len(distinct):
            return list(distinct.values())
        return [distinct[key] for key in cursor.fetchall()]
