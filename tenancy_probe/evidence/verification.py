"""Whether a pack is as it was built. The archive may be anyone's, so nothing is extracted and every read is bounded."""

import hashlib
import stat
import struct
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from tenancy_probe.evidence import trail
from tenancy_probe.evidence.manifest import MANIFEST, REPORT, SIGNATURE, TRAIL, File, Manifest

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
class Result:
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


def verify(file: IO[bytes], expected_digest: str | None = None, public_key: Ed25519PublicKey | None = None) -> Result:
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
                return Result(problems, digest, manifest)
            with archive.open(TRAIL) as lines:
                result = Result([], digest, manifest, trail.count(lines))
            signature = archive.read(SIGNATURE) if result.signed else None
    except _Unusable as error:
        return Result([str(error)])
    except _DAMAGED:
        return Result(["The file is not a ZIP archive, or is damaged or cut short."])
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
                yield from trail.faults(lines, manifest.trail)
        except _DAMAGED:
            yield "The audit trail cannot be read."


def _fault(archive: ZipFile, member: ZipInfo, listed: File | None, seal: tuple[str, ...]) -> str:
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
