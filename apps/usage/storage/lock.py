"""Any number of batches may be stored at once, but none while a day is dropped or rebuilt."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import OperationalError, connection, transaction
from psycopg.errors import LockNotAvailable

from apps.common.errors import Unavailable

# Whoever comes later queues behind a lock that is being waited for, so a long wait would stop them all.
PATIENCE = "3s"
_KEY = "hashtext('usage store'), 0"


def share() -> None:
    """Until the transaction ends."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_advisory_xact_lock_shared({_KEY})")


@contextmanager
def alone() -> Iterator[None]:
    """A transaction that no storing of records overlaps."""
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute(f"SET LOCAL lock_timeout = '{PATIENCE}'")
            cursor.execute(f"SELECT pg_advisory_xact_lock({_KEY})")
            yield
    except OperationalError as error:
        if isinstance(error.__cause__, LockNotAvailable):
            raise Unavailable("The request records are in use, perhaps by a backup or a long search.") from error
        raise
