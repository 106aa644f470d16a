"""Whether a run of entries is the one that was written. It does no I/O."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum, auto

from apps.audit.actions import Action
from apps.audit.models import FIRST_HASH, Entry


@dataclass(frozen=True)
class Head:
    """An entry's number and hash. The hash covers every entry up to it."""

    number: int
    hash: str

    def __str__(self) -> str:
        return f"{self.number}:{self.hash}"

    @classmethod
    def parse(cls, text: str) -> "Head":
        if not (match := re.fullmatch(r"([0-9]{1,18}):([0-9a-f]{64})", text.strip().lower())):
            raise ValueError("A head is an entry's number, a colon and its hash of 64 hexadecimal digits.")
        return cls(int(match[1]), match[2])


START = Head(0, FIRST_HASH)


class Fault(StrEnum):
    ALTERED = auto()
    REMOVED = auto()
    CUT_OFF = auto()
    REWRITTEN = auto()
    NO_HEAD = auto()


@dataclass(frozen=True)
class Finding:
    fault: Fault
    number: int | None
    message: str


def follow(entries: Iterable[Entry], after: Head = START) -> Iterator[tuple[Head, Finding | None]]:
    """Each entry is checked against the stored hash before it, so one fault does not condemn all that follow."""
    for entry in entries:
        finding = _check(entry, after)
        after = Head(entry.number, entry.hash)
        yield after, finding


def _check(entry: Entry, previous: Head) -> Finding | None:
    # A restore skips the original's numbers. Its hash still shows whether the entry before it is there.
    if entry.action == Action.RESTORED and entry.hash == entry.hash_after(previous.hash):
        return None
    first, last = previous.number + 1, entry.number - 1
    if first <= last:
        gap = f"Entry {first} is" if first == last else f"Entries {first} to {last} are"
        return Finding(Fault.REMOVED, first, f"{gap} missing.")
    if entry.number != first or entry.hash != entry.hash_after(previous.hash):
        message = f"Entry {entry.number} does not match its hash. It was edited or moved, or the one before it was."
        return Finding(Fault.ALTERED, entry.number, message)
    return None
