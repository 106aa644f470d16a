"""Whether an evidence pack is as it was built."""

import hashlib
import json
import stat
import struct
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from tenancy_probe.evidence.manifest import (
    MANIFEST,
    REPORT,
    SIGNATURE,
    TRAIL,
    Manifest,
    ManifestFile,
    Sha256,
    Trail,
    TrailLink,
)

# Works out the audit chain's hashes again, from the pack alone.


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


def count_entries(lines: IO[bytes]) -> int:
    return sum(1 for _ in iter(lambda: lines.readline(MAX_LINE_BYTES), b""))


def trail_faults(lines: IO[bytes], trail: Trail) -> Iterator[str]:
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
        last = TrailLink(entry.number, entry.hash)
    if last != trail.head:
        yield f"The audit trail ends at {last}, but the manifest says {trail.head}."


# Whether a pack is as it was built. The archive may be anyone's, so nothing is extracted and every read is bounded.


MAX_FILES = 10_000
MAX_MANIFEST_BYTES = 4 * 2**20
MAX_UNPACKED_BYTES = 16 * 2**30
MAX_PROBLEMS = 50
SIGNATURE_BYTES = 64
OTHER_DIGEST = "The pack's digest is not the one that was given. It is another pack, or was altered."
OTHER_SIGNER = "The key that was given did not sign this pack. It was altered, or another key signed it."
_PIECE_BYTES = 2**20
# All the ways in which `zipfile` says that it cannot read something. An encrypted member is a RuntimeError.
_DAMAGED = (BadZipFile, zlib.error, struct.error, EOFError, OSError, OverflowError, RuntimeError, ValueError)


@dataclass(frozen=True)
class Verification:
    problems: list[str]
    # Both are None if the manifest could not be read.
    digest: str | None = None
    manifest: Manifest | None = None
    audit_entries: int = 0
    # It is intact, and the key that was given signed it.
    authentic: bool = False

    @property
    def intact(self) -> bool:
        return not self.problems

    @property
    def signed(self) -> bool:
        return self.manifest is not None and self.manifest.format > 1


class _Unusable(Exception):
    pass


def verify(
    file: IO[bytes], expected_digest: str | None = None, public_key: Ed25519PublicKey | None = None
) -> Verification:
    """Anyone can make a pack that agrees with itself. Only a public key, got some other way, shows whose it is."""
    try:
        with ZipFile(file) as archive:
            _check_limits(archive.infolist())
            content, manifest = _read_manifest(archive)
            digest = hashlib.sha256(content).hexdigest()
            problems = list(islice(_problems(archive, manifest), MAX_PROBLEMS))
            if expected_digest not in (None, digest):
                problems.insert(0, OTHER_DIGEST)
            if problems:
                return Verification(problems, digest, manifest)
            with archive.open(TRAIL) as lines:
                result = Verification([], digest, manifest, count_entries(lines))
            signature = archive.read(SIGNATURE) if result.signed else None
    except _Unusable as error:
        return Verification([str(error)])
    except _DAMAGED:
        return Verification(["The file is not a ZIP archive, or is damaged or cut short."])
    if public_key is None or signature is None:
        return result
    try:
        public_key.verify(signature, content)
    except InvalidSignature:
        return replace(result, problems=[OTHER_SIGNER])
    return replace(result, authentic=True)


def _check_limits(members: list[ZipInfo]) -> None:
    if len(members) > MAX_FILES:
        raise _Unusable(f"The archive has over {MAX_FILES:,} files, which no pack has.")
    # `zipfile` reads no more of a member than its declared size, but only these methods unpack piece by piece.
    if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
        raise _Unusable("The archive is compressed in a way that no pack is.")
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise _Unusable(f"The archive unpacks to over {MAX_UNPACKED_BYTES // 2**30} GB, which is too much to check.")


def _read_manifest(archive: ZipFile) -> tuple[bytes, Manifest]:
    if MANIFEST not in archive.namelist():
        raise _Unusable(f"The archive has no {MANIFEST}, so it is not an evidence pack.")
    if archive.getinfo(MANIFEST).file_size > MAX_MANIFEST_BYTES:
        raise _Unusable(f"{MANIFEST} is larger than any pack's.")
    with archive.open(MANIFEST) as file:
        content = file.read(MAX_MANIFEST_BYTES)
    try:
        return content, msgspec.json.decode(content, type=Manifest)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise _Unusable(f"{MANIFEST} is damaged, or from a later release: {_quoted(str(error))}.") from None


def _problems(archive: ZipFile, manifest: Manifest) -> Iterator[str]:
    members = archive.infolist()
    names = Counter(member.orig_filename for member in members)
    if archive.comment or min(member.header_offset for member in members) != 0:
        yield "Something was added to the archive outside its files."
    yield from (f"The manifest does not list {name}." for name in (REPORT, TRAIL) if name not in manifest.files)
    yield from (f"{_quoted(name)} is missing." for name in manifest.files if name not in names)
    yield from (f"{_quoted(name)} is in the archive more than once." for name in names if names[name] > 1)
    seal = (MANIFEST, SIGNATURE) if manifest.format > 1 else (MANIFEST,)
    yield from (f"{_quoted(name)} is missing." for name in seal if name not in names)
    for member in members:
        if fault := _fault(archive, member, manifest.files.get(member.orig_filename), seal):
            yield f"{_quoted(member.orig_filename)} {fault}."
    if TRAIL in names:
        try:
            with archive.open(TRAIL) as lines:
                yield from trail_faults(lines, manifest.trail)
        except _DAMAGED:
            yield "The audit trail cannot be read."


def _fault(archive: ZipFile, member: ZipInfo, listed: ManifestFile | None, seal: tuple[str, ...]) -> str:
    name = member.orig_filename
    if {"", ".", ".."} & set(name.split("/")) or set("\\:\0") & set(name):
        return "has a name that is not safe to unpack"
    if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG):
        return "is not a plain file"
    if name in seal:
        return "is not a signature" if name == SIGNATURE and member.file_size != SIGNATURE_BYTES else ""
    if listed is None:
        return "was added: the manifest does not list it"
    if member.file_size != listed.size:
        return "was altered: its size is not the manifest's"
    digest = hashlib.sha256()
    try:
        with archive.open(member) as file:
            while piece := file.read(_PIECE_BYTES):
                digest.update(piece)
    except _DAMAGED:
        return "is damaged"
    return "" if digest.hexdigest() == listed.sha256 else "was altered: its hash is not the manifest's"


def _quoted(text: str) -> str:
    """Or a name could move the terminal's cursor, and write a verdict of its own."""
    return ascii(text[:200])
