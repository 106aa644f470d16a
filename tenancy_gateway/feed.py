"""The consumer's end of the usage stream.

A gateway keeps its log until it sees a receipt for each batch, and ships again whatever Redis lost. So a
line can arrive twice, and the consumer must drop repeats of (time, id).
"""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from msgspec import Struct
from redis import Redis, ResponseError

STREAM = "tenancy:usage"
GROUP = "portal"
BATCHES_PER_READ = 32
# A receipt that nobody collects only costs a repeat.
RECEIPT_SECONDS = 3600


def receipt_name(receipt: str) -> str:
    return f"{STREAM}:stored:{receipt}"


def backlog(client: Redis) -> timedelta:
    """How long the oldest batch has waited. One leaves the stream once stored, and its id is Redis's time."""
    with client.pipeline() as batch:
        batch.xrange(STREAM, count=1)
        batch.time()
        replies: Any = batch.execute()
    oldest, (seconds, _) = replies
    added = int(oldest[0][0].split(b"-")[0]) // 1000 if oldest else seconds
    return timedelta(seconds=max(seconds - added, 0))


class FeedBatch(Struct, frozen=True):
    entry_id: bytes
    receipt: str
    # Each is one UsageRecord as JSON.
    lines: list[bytes]


class UsageFeed:
    def __init__(self, client: Redis, consumer_name: str, abandoned_after_ms: int = 30_000) -> None:
        self._client = client
        self._consumer = consumer_name
        self._abandoned_after_ms = abandoned_after_ms

    def read(self, block_ms: int) -> list[FeedBatch]:
        """Unconfirmed batches: this consumer's own first, then those of dead consumers, then new ones."""
        while True:
            try:
                return self._read(block_ms)
            except ResponseError as error:
                # The group is new or was wiped. Some releases tell a waiting reader UNBLOCKED.
                if "NOGROUP" not in str(error) and "UNBLOCKED" not in str(error):
                    raise
            self._create_group()

    def confirm(self, batches: Iterable[FeedBatch]) -> None:
        """Call this once the lines are committed. It lets the gateway delete them."""
        with self._client.pipeline() as pipeline:
            for batch in batches:
                pipeline.set(receipt_name(batch.receipt), 1, ex=RECEIPT_SECONDS)
                pipeline.xack(STREAM, GROUP, batch.entry_id)
                pipeline.xdel(STREAM, batch.entry_id)
            pipeline.execute()

    def _read(self, block_ms: int) -> list[FeedBatch]:
        # To Redis a wait of 0 means for ever.
        return self._read_group("0") or self._claim() or self._read_group(">", block_ms or None)

    def _read_group(self, start: str, block_ms: int | None = None) -> list[FeedBatch]:
        reply: Any = self._client.xreadgroup(
            GROUP, self._consumer, {STREAM: start}, count=BATCHES_PER_READ, block=block_ms
        )
        return self._batches(reply[0][1]) if reply else []

    def _claim(self) -> list[FeedBatch]:
        reply: Any = self._client.xautoclaim(
            STREAM, GROUP, self._consumer, self._abandoned_after_ms, count=BATCHES_PER_READ
        )
        return self._batches(reply[1])

    def _batches(self, entries: list[tuple[bytes, dict[bytes, bytes]]]) -> list[FeedBatch]:
        if deleted := [entry_id for entry_id, fields in entries if not fields]:
            self._client.xack(STREAM, GROUP, *deleted)
        return [
            FeedBatch(entry_id, fields[b"receipt"].decode(), fields[b"lines"].splitlines())
            for entry_id, fields in entries
            if fields
        ]

    def _create_group(self) -> None:
        try:
            self._client.xgroup_create(STREAM, GROUP, id="0", mkstream=True)
        except ResponseError as error:
            if "BUSYGROUP" not in str(error):
                raise
