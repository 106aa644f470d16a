"""The durable log: one JSON line a request, in segment files that are deleted once they are stored."""

import asyncio
import logging
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from tenancy_gateway.record import UsageRecord

logger = logging.getLogger(__name__)

RETRY_SECONDS = 1.0


class UsageLog:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._encoder = msgspec.json.Encoder()
        # Oldest first. Only the last can be open: one left by an earlier process may end in half a line.
        self.segments = sorted(folder.glob("usage-*.jsonl"))
        self._number = int(self.segments[-1].stem.removeprefix("usage-")) if self.segments else 0
        self._descriptor: int | None = None
        self.writable = True

    @property
    def open_segment(self) -> Path | None:
        return None if self._descriptor is None else self.segments[-1]

    def append(self, record: UsageRecord) -> bool:
        """Hands the line to the system, so that it outlives this process. False if that failed."""
        line = self._encoder.encode(record) + b"\n"
        try:
            if self._descriptor is None:
                self._descriptor = self._start_segment()
            if os.write(self._descriptor, line) < len(line):
                raise OSError("the disk took only part of a line")
        except OSError as error:
            if self.writable:
                logger.error("The usage log cannot be written, so requests are refused: %s.", error)
            # Nothing may follow half a line.
            self.close_segment()
            self.writable = False
        else:
            self.writable = True
        return self.writable

    async def recover(self) -> None:
        """A replica that cannot log is sent no requests, so it has to find out by itself that it can again."""
        trial = self._folder / "write-test"
        while True:
            await asyncio.sleep(RETRY_SECONDS)
            if not self.writable:
                with suppress(OSError):
                    trial.write_bytes(bytes(4096))
                    trial.unlink()
                    self.writable = True

    def close_segment(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                os.close(self._descriptor)
            self._descriptor = None

    def delete(self, segment: Path) -> None:
        segment.unlink(missing_ok=True)
        self.segments.remove(segment)

    def _start_segment(self) -> int:
        self._number += 1
        path = self._folder / f"usage-{self._number:012d}.jsonl"
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self.segments.append(path)
        return descriptor


def read_lines(segment: Path, start: int, most_bytes: int) -> bytes:
    """The whole lines from `start` on, up to a size."""
    try:
        with segment.open("rb") as file:
            file.seek(start)
            data = file.read(most_bytes)
    except FileNotFoundError:
        return b""
    return data[: data.rfind(b"\n") + 1]


def sync(segment: Path) -> None:
    """Forces a segment to the disk, so that it outlives the machine too."""
    with suppress(FileNotFoundError), segment.open("rb") as file:
        os.fsync(file.fileno())
