"""Counts each request exactly once, however often and in whatever order its record arrives.

These writes are facts and not anyone's decisions, so they take no actor, no audit row and no global lock.
"""

import hashlib
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import msgspec
from django.db import transaction
from django.utils import timezone

from apps.usage import clock
from apps.usage.horizon import Horizon
from apps.usage.models import RejectedLine
from apps.usage.screening import objection
from apps.usage.storage import incoming, lock, partitions, rollups
from tenancy_gateway.record import UsageRecord

logger = logging.getLogger(__name__)

# More than one full read of the stream. The larger a batch, the fewer times a roll-up row is written.
BATCH_SIZE = 30_000
KEPT_BYTES = 2000

_decoder = msgspec.json.Decoder(UsageRecord)


@dataclass
class Ingested:
    stored: int = 0
    duplicates: int = 0
    rejected: int = 0

    @property
    def read(self) -> int:
        return self.stored + self.duplicates + self.rejected


def ingest(records: Iterable[UsageRecord]) -> Ingested:
    """Commits batch by batch, so call it outside a transaction. After a failure, send everything again."""
    result = Ingested()
    remaining = iter(records)
    while batch := list(islice(remaining, BATCH_SIZE)):
        stored, rejected = _store(batch)
        _keep_aside(rejected)
        result.stored += stored
        result.duplicates += len(batch) - len(rejected) - stored
        result.rejected += len(rejected)
    return result


def ingest_lines(lines: Iterable[bytes]) -> Ingested:
    """The same, for lines of the gateway's log."""
    unreadable = 0

    def decoded() -> Iterable[UsageRecord]:
        nonlocal unreadable
        for line in filter(bytes.strip, lines):
            try:
                yield _decoder.decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                unreadable += 1
                _keep_aside([_rejected(line, f"Not a usage record: {str(error)[:200]!a}.")])

    result = ingest(decoded())
    result.rejected += unreadable
    return result


@transaction.atomic
def _store(batch: list[UsageRecord]) -> tuple[int, list[RejectedLine]]:
    # Before the horizon is read, so that no day can be dropped between reading it and committing.
    lock.share()
    sound, rejected = _screen(batch, Horizon.load())
    if not sound:
        return 0, rejected
    days = {clock.utc_day(record.time) for record in sound}
    partitions.ensure(days)
    stored = incoming.store(sound)
    rollups.add_new(days)
    return stored, rejected


def _screen(batch: list[UsageRecord], horizon: Horizon) -> tuple[list[UsageRecord], list[RejectedLine]]:
    now = timezone.now()
    sound, rejected = [], []
    for record in batch:
        if reason := objection(record, now, horizon):
            # Not as JSON, which has no way to write some of the values that are refused.
            rejected.append(_rejected(ascii(record).encode(), reason))
        else:
            sound.append(record)
    return sound, rejected


def _rejected(line: bytes, reason: str) -> RejectedLine:
    return RejectedLine(digest=hashlib.sha256(line).hexdigest(), beginning=line[:KEPT_BYTES], reason=reason)


def _keep_aside(lines: list[RejectedLine]) -> None:
    if lines:
        # In key order, like every other write here.
        RejectedLine.objects.bulk_create(sorted(lines, key=lambda line: line.digest), ignore_conflicts=True)
        logger.warning("Kept %d usage line(s) aside in usage_rejectedline. %s", len(lines), lines[0].reason)
