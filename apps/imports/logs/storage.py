"""Stores calls batch by batch. A batch, its twins and the import's counts commit together."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from uuid import UUID

import msgspec
from django.db import connection, transaction
from django.utils import timezone
from msgspec.structs import replace

from apps.common.locks import lock
from apps.imports.logs.directory import Directory, team_of
from apps.imports.logs.formats import BATCH_SIZE, CallBatch, LoggedCall
from apps.imports.logs.overlap import LiveFeed, Overlap
from apps.imports.logs.parser import BadRow
from apps.imports.models import BadLine, LogImport, Twin
from apps.usage.models import Record, WaitingRecord
from apps.usage.retention import Horizon
from apps.usage.services import Ingested, ingest, objection
from apps.usage.storage import shared_lock
from apps.usage.totals import ANSWERED

MOST_BAD_LINES = 10_000
TOO_EARLY = "The gateway's live feed may yet bring this call. Import the file again in a quarter of an hour."

_Identity = tuple[datetime, UUID]
_AMONG = "time BETWEEN %s AND %s AND (time, id) IN (SELECT * FROM unnest(%s::timestamptz[], %s::uuid[]))"


@contextmanager
def turn() -> Iterator[None]:
    """One importer's transaction at a time, so that no call both waits and is counted. The live feed goes on."""
    with lock("log import"), transaction.atomic():
        # Before any record is read, or dropping a day could deadlock with us.
        shared_lock()
        yield


def store(log: LogImport, batch: CallBatch, live: LiveFeed) -> None:
    """Call it in a `turn`."""
    numbered, faults = _screen(log, batch)
    calls = [call for _, call in numbered]
    distinct = {_identity(call): call for call in calls}
    # One that waits already is left to `assign`.
    counted, waited, twins = (
        _among(f"SELECT time, id FROM {model._meta.db_table} WHERE {_AMONG}", distinct)
        for model in (Record, WaitingRecord, Twin)
    )
    known = counted | waited | twins
    fresh = {key: call for key, call in distinct.items() if key not in known}
    directory = Directory()
    overlap = Overlap(log.source, live, directory)
    single = overlap.take_twins(list(fresh.values()))
    early = {_identity(call) for call in single if overlap.too_early(call)}
    held_back = [BadRow(number, TOO_EARLY) for number, call in numbered if _identity(call) in early]
    faults += held_back
    new = [call for call in single if _identity(call) not in early]
    overlap.note_stored(new)

    resolved = [(call, directory.resolve(call)) for call in new]
    records = [record for _, record in resolved if record]
    waiting = WaitingRecord.objects.bulk_create(_waiting(call) for call, record in resolved if not record)
    result = ingest(records)

    stored = result.stored + len(waiting)
    room = max(MOST_BAD_LINES - log.rejected, 0)
    BadLine.objects.bulk_create(BadLine(log=log, number=number, reason=why) for number, why in sorted(faults)[:room])
    log.stored += stored
    log.duplicates += len(calls) - stored - result.rejected - len(held_back)
    log.rejected += len(faults) + result.rejected
    log.covered += len(twins) + len(fresh) - len(single)
    log.unmatched += sum(map(overlap.shared, new))
    log.waiting += len(waiting)
    log.without_pool += sum(not each.pool and each.outcome in ANSWERED and not each.probe for each in records)
    if times := [call.record.time for call in calls]:
        log.first_at = min(times + ([log.first_at] if log.first_at else []))
        log.last_at = max(times + ([log.last_at] if log.last_at else []))
    log.save()


def assign(team: str) -> Ingested:
    """Counts the calls that wait under this name, if it now is a tenant's."""
    total = Ingested()
    while True:
        with turn():
            directory = Directory()
            rows = WaitingRecord.objects.filter(team=team).order_by("time").values_list("packed", flat=True)
            calls = [msgspec.msgpack.decode(packed, type=LoggedCall) for packed in rows[:BATCH_SIZE]]
            if not (records := list(filter(None, map(directory.resolve, calls)))):
                return total
            result = ingest(records)
            _among(
                f"DELETE FROM {WaitingRecord._meta.db_table} WHERE {_AMONG} RETURNING time, id",
                [(record.time, record.id) for record in records],
            )
        total.stored += result.stored
        total.duplicates += result.duplicates
        total.rejected += result.rejected


def _screen(log: LogImport, batch: CallBatch) -> tuple[list[tuple[int, LoggedCall]], list[BadRow]]:
    """Here and not in `ingest`, which knows no line numbers."""
    now, horizon = timezone.now(), Horizon.load()
    calls, faults = [], list(batch.faults)
    for number, call in batch.calls:
        record = replace(call.record, gateway=call.record.gateway or log.gateway, pool=call.record.pool or log.pool)
        if reason := objection(record, now, horizon):
            faults.append(BadRow(number, reason))
        else:
            calls.append((number, replace(call, record=record)))
    return calls, faults


def _identity(call: LoggedCall) -> _Identity:
    return call.record.time, call.record.id


def _among(sql: str, keys: Collection[_Identity]) -> set[_Identity]:
    if not keys:
        return set()
    times, ids = map(list, zip(*keys, strict=True))
    with connection.cursor() as cursor:
        cursor.execute(sql, [min(times), max(times), times, ids])
        return set(cursor.fetchall())


def _waiting(call: LoggedCall) -> WaitingRecord:
    record = call.record
    return WaitingRecord(
        id=record.id,
        time=record.time,
        team=team_of(call),
        label=call.label,
        tokens=(record.input_tokens or 0) + (record.output_tokens or 0),
        packed=msgspec.msgpack.encode(call),
    )
