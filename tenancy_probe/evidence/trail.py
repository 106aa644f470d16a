"""Works out the audit chain's hashes again, from the pack alone."""

import hashlib
import json
from collections.abc import Iterator
from typing import IO, Any

import msgspec

from tenancy_probe.evidence.manifest import TRAIL, Link, Sha256, Trail

MAX_LINE_BYTES = 32 * 2**20
# What an entry's hash covers, after the hash before it and in this order.
HASHED = ("number", "time", "actor", "actor_id", "action", "target", "target_type", "target_id", "tenant", "details")
# The only entry whose number may jump ahead. Its hash still covers the entry before it.
RESTORED = "installation.restored"


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    number: int
    time: str
    actor: str
    actor_id: int | None
    action: str
    target: str
    target_type: str
    target_id: str
    tenant: str
    details: dict[str, Any]
    previous_hash: Sha256
    hash: Sha256

    def hash_after(self, previous: str) -> str:
        content = [previous, *(getattr(self, name) for name in HASHED)]
        return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def count(lines: IO[bytes]) -> int:
    return sum(1 for _ in iter(lambda: lines.readline(MAX_LINE_BYTES), b""))


def faults(lines: IO[bytes], trail: Trail) -> Iterator[str]:
    """Each entry is checked against the stored hash before it, so one fault does not condemn all that follow."""
    last = trail.after
    while line := lines.readline(MAX_LINE_BYTES):
        try:
            entry = msgspec.json.decode(line, type=_Entry)
            expected = entry.hash_after(last.hash)
        except (msgspec.DecodeError, ValueError, RecursionError):
            yield f"In {TRAIL}, the line after entry {last.number} is not an audit entry."
            return
        if entry.number <= last.number or (entry.number > last.number + 1 and entry.action != RESTORED):
            yield f"Audit entry {entry.number} follows entry {last.number}. Entries were removed or moved."
        elif (entry.previous_hash, entry.hash) != (last.hash, expected):
            yield f"Audit entry {entry.number} does not match its hash. It was edited, or the one before it was."
        last = Link(entry.number, entry.hash)
    if last != trail.head:
        yield f"The audit trail ends at {last}, but the manifest says {trail.head}."
