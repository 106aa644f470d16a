"""PostgreSQL advisory locks."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from django.conf import settings
from django.db import Error, InternalError, OperationalError, connection, transaction
from psycopg.errors import IdleInTransactionSessionTimeout

_in_serial = ContextVar("in_serial", default=False)
# By the system's defaults, a holder whose host vanishes would keep its lock, and hold up pushes, for over two hours.
_KEEP_ALIVE = "set_config('tcp_keepalives_idle', '60', false), set_config('tcp_keepalives_interval', '10', false)"


def _number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)


@contextmanager
def serial() -> Iterator[None]:
    """A transaction that no other `serial()` one overlaps. Every service runs in one.

    The audit chain puts writes in one order anyway. Taking its lock first means that what a service
    reads stays true until it commits, across tenants too, and that services cannot deadlock.
    An object loaded before the lock may be stale, so a service refreshes it.
    """
    nested = _in_serial.get()
    # A service that calls another fails with it, so the inner one needs no savepoint.
    with _stall_as_outage(), transaction.atomic(savepoint=not nested):
        if not nested:
            with connection.cursor() as cursor:
                # Without the limit, a holder that hangs or loses its network would stop every write, revocations too.
                cursor.execute(
                    "SELECT set_config('idle_in_transaction_session_timeout', %s, true), pg_advisory_xact_lock(%s)",
                    [f"{settings.STALLED_WRITE_SECONDS}s", _number("serial")],
                )
        outer = _in_serial.set(True)
        try:
            yield
        finally:
            _in_serial.reset(outer)


@contextmanager
def _stall_as_outage() -> Iterator[None]:
    """A holder that wakes has lost its connection, which callers know as an `OperationalError`."""
    try:
        yield
    except InternalError as error:
        if isinstance(error.__cause__, IdleInTransactionSessionTimeout):
            raise OperationalError("A write stalled for too long, and was undone.") from error
        raise


@contextmanager
def lock(name: str) -> Iterator[None]:
    """Waits for the lock. It spans transactions, and goes with its process if that dies."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_advisory_lock(%s), {_KEEP_ALIVE}", [_number(name)])
    try:
        yield
    finally:
        _unlock(name)


@contextmanager
def try_lock(name: str) -> Iterator[bool]:
    """Like `lock`, but does not wait, and yields whether it got the lock."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_try_advisory_lock(%s), {_KEEP_ALIVE}", [_number(name)])
        taken = cursor.fetchone()[0]
    try:
        yield taken
    finally:
        if taken:
            _unlock(name)


def _unlock(name: str) -> None:
    # A lost connection has released it already.
    with suppress(Error), connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_unlock(%s)", [_number(name)])
