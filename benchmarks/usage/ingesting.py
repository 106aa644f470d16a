"""Fills the store through the stream and a real consumer, and times a bare COPY of the same rows beside it."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from django.db import connection
from redis import Redis
from tqdm import tqdm

from benchmarks.usage.database import Servers
from benchmarks.usage.errors import BenchmarkError
from benchmarks.usage.traffic import DAYS
from tenancy_gateway.feed import STREAM
from tenancy_gateway.shipper import BATCH_BYTES

POLL_SECONDS = 0.005
PATIENCE_SECONDS = 600
# The bare COPY runs on one day in this many.
COMPARED_EVERY = 3


@dataclass
class Ingest:
    rows: int = 0
    seconds: float = 0
    # On the days that were copied too.
    compared_seconds: float = 0
    copy_seconds: float = 0
    peak_megabytes: float = 0


def fill(servers: Servers, start: datetime, days_of_log: Iterable[bytes]) -> Ingest:
    result = Ingest()
    with Redis.from_url(os.environ["TENANCY_REDIS_URL"]) as redis, servers.consumer() as consumer:
        for number, log in enumerate(tqdm(days_of_log, "Storing days", DAYS, file=sys.stderr, disable=None)):
            seconds = _consume(redis, log)
            result.rows += log.count(b"\n")
            result.seconds += seconds
            if number % COMPARED_EVERY == 1:
                result.compared_seconds += seconds
                result.copy_seconds += _bare_copy(start + timedelta(days=number))
        result.peak_megabytes = _peak_megabytes(consumer)
    with connection.cursor() as cursor:
        cursor.execute("SELECT sum(requests + refused + failed) FROM usage_dailyusage")
        if (counted := cursor.fetchone()[0]) != result.rows:
            raise BenchmarkError(f"{result.rows:,} calls were sent and {counted} were counted.")
    return result


def _consume(redis: Redis, log: bytes) -> float:
    """From the moment that the whole day is in the stream until its last batch is confirmed."""
    with redis.pipeline(transaction=True) as pipeline:
        for number, lines in enumerate(_shipments(log)):
            pipeline.xadd(STREAM, {"receipt": f"benchmark-{number}", "lines": lines})
        pipeline.execute()
    began = time.perf_counter()
    while redis.xlen(STREAM):
        if time.perf_counter() - began > PATIENCE_SECONDS:
            raise BenchmarkError("The consumer has stopped storing records.")
        time.sleep(POLL_SECONDS)
    return time.perf_counter() - began


def _shipments(log: bytes) -> Iterator[bytes]:
    """Cut as a gateway cuts them."""
    start = 0
    while start < len(log):
        end = log.rindex(b"\n", start, start + BATCH_BYTES) + 1
        yield log[start:end]
        start = end


def _bare_copy(day: datetime) -> float:
    """From text that is ready in memory, into an empty table with a partition's columns and indexes."""
    with connection.cursor() as cursor:
        rows = bytearray()
        with cursor.copy(f"COPY usage_record_{day:%Y%m%d} TO STDOUT") as copy:
            for row in copy:
                rows += row
        cursor.execute("CREATE TABLE bare (LIKE usage_record INCLUDING ALL)")
        began = time.perf_counter()
        with cursor.copy("COPY bare FROM STDIN") as copy:
            copy.write(rows)
        seconds = time.perf_counter() - began
        cursor.execute("DROP TABLE bare")
    return seconds


def _peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status")
    if not status.exists():
        raise BenchmarkError("Peak memory is read from /proc, so this benchmark needs Linux.")
    (line,) = (line for line in status.read_text().splitlines() if line.startswith("VmHWM:"))
    return int(line.split()[1]) * 1024 / 10**6
