"""The format of an evidence pack, and how one is written."""

import hashlib
import stat
import time
from collections.abc import Iterable
from datetime import date, datetime
from typing import Annotated, Literal
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import msgspec

# A pack is a ZIP archive of files, a manifest that lists them, and the manifest's Ed25519 signature.
#
# The manifest's SHA-256 is the pack's digest.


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


class ManifestFile(msgspec.Struct, frozen=True):
    size: Annotated[int, msgspec.Meta(ge=0)]
    sha256: Sha256


class TrailLink(msgspec.Struct, frozen=True):
    """An audit entry's number and hash. The hash covers every entry up to it."""

    number: int
    hash: Sha256

    def __str__(self) -> str:
        return f"{self.number}:{self.hash}"


class Trail(msgspec.Struct, frozen=True):
    """The entries that follow `after`, up to and including `head`. The two are equal if there is none."""

    after: TrailLink
    head: TrailLink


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
    files: dict[str, ManifestFile]

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


# Writer


class Writer:
    """Adds files to an archive piece by piece, and keeps their sizes and hashes for the manifest."""

    def __init__(self, archive: ZipFile) -> None:
        self.files: dict[str, ManifestFile] = {}
        self._archive = archive

    def add(self, name: str, pieces: Iterable[bytes]) -> None:
        self.files[name] = self._write(name, pieces)

    def seal(self, manifest: bytes, signature: bytes) -> str:
        """Returns the pack's digest."""
        self._write(SIGNATURE, [signature])
        return self._write(MANIFEST, [manifest]).sha256

    def _write(self, name: str, pieces: Iterable[bytes]) -> ManifestFile:
        member = ZipInfo(name, time.gmtime()[:6])
        member.compress_type, member.external_attr = ZIP_DEFLATED, (stat.S_IFREG | 0o644) << 16
        digest, size = hashlib.sha256(), 0
        with self._archive.open(member, "w", force_zip64=True) as file:
            for piece in pieces:
                digest.update(piece)
                size += file.write(piece)
        return ManifestFile(size, digest.hexdigest())
