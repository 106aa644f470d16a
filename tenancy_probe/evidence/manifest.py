"""A pack is a ZIP archive of files, a manifest that lists them, and the manifest's Ed25519 signature.

The manifest's SHA-256 is the pack's digest.
"""

from datetime import date, datetime
from typing import Annotated, Literal

import msgspec

MANIFEST = "manifest.json"
SIGNATURE = "manifest.sig"
REPORT = "report.html"
TRAIL = "audit/trail.jsonl"
NOTICE = (
    "This is evidence for an auditor to weigh. It is not an attestation, a certification or an opinion that any "
    "control is effective."
)
# Its name in Vault's transit engine.
SIGNING_KEY = "evidence"

Sha256 = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]


def signing_mount(mount: str) -> str:
    """The transit engine that goes with a key-value engine."""
    return f"{mount}-signing"


class File(msgspec.Struct, frozen=True):
    size: Annotated[int, msgspec.Meta(ge=0)]
    sha256: Sha256


class Link(msgspec.Struct, frozen=True):
    """An audit entry's number and hash. The hash covers every entry up to it."""

    number: int
    hash: Sha256

    def __str__(self) -> str:
        return f"{self.number}:{self.hash}"


class Trail(msgspec.Struct, frozen=True):
    """The entries that follow `after`, up to and including `head`. The two are equal if there is none."""

    after: Link
    head: Link


class Manifest(msgspec.Struct, frozen=True):
    # Packs of format 1 are not signed.
    format: Literal[1, 2]
    notice: str
    installation: str
    pack: int
    first_day: date
    last_day: date
    built_at: datetime
    trail: Trail
    files: dict[str, File]

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"
