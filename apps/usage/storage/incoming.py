"""Copies a batch into the raw table, by way of a table of the connection's own."""

from collections.abc import Sequence

from django.db import IntegrityError, connection, transaction
from msgspec.structs import astuple

from apps.usage.models import Record
from tenancy_gateway.record import UsageRecord

TABLE = "usage_incoming"

_COLUMNS = ", ".join(f'"{name}"' for name in UsageRecord.__struct_fields__)
_PREPARE = f"""
    CREATE TEMPORARY TABLE IF NOT EXISTS {TABLE} (LIKE usage_record) ON COMMIT DELETE ROWS;
    DELETE FROM {TABLE};
    SET LOCAL work_mem = '64MB'
"""
_COPY = f"COPY {TABLE} ({_COLUMNS}) FROM STDIN (FORMAT BINARY)"
# In key order, so that two consumers with the same records queue up instead of deadlocking.
_STORE_ALL = f"INSERT INTO usage_record SELECT * FROM {TABLE} ORDER BY time, id"
_STORE_NEW = f"""
    WITH sent AS (DELETE FROM {TABLE} RETURNING *),
    new AS (INSERT INTO usage_record SELECT * FROM sent ORDER BY time, id ON CONFLICT DO NOTHING RETURNING *)
    INSERT INTO {TABLE} SELECT * FROM new
"""


def store(records: Sequence[UsageRecord]) -> int:
    """Leaves the new ones in `TABLE`, and counts them. Call this in a transaction, once the partitions exist."""
    types = {field.name: field.db_type(connection) for field in Record._meta.fields}
    with connection.cursor() as cursor:
        cursor.execute(_PREPARE)
        with connection.wrap_database_errors, cursor.copy(_COPY) as copy:
            copy.set_types([types[name] for name in UsageRecord.__struct_fields__])
            for row in map(astuple, records):
                copy.write_row(row)
        try:
            # Repeats are rare, and looking for them row by row takes half as long again.
            with transaction.atomic():
                cursor.execute(_STORE_ALL)
        except IntegrityError:
            cursor.execute(_STORE_NEW)
        return cursor.rowcount
