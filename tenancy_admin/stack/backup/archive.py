"""The backup file: a tar archive of parts, with a manifest that gives each one's hash."""

import hashlib
import os
import shutil
import tarfile
from collections.abc import Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from packaging.version import InvalidVersion, Version

from tenancy_admin.stack.backup.encryption import Lock, Opener, is_encrypted
from tenancy_admin.stack.errors import StackError

# Format 1 held every credential, and no portal URL or list of settings left out.
FORMAT = 2
MANIFEST = "manifest.json"
DATABASE = "database.dump"
LITELLM_DATABASE = "litellm.dump"
AUDIT_HEAD = "audit-head"
UNSTORED_USAGE = "usage.jsonl"
INSTALLATION = "installation.json"
SETTINGS = "settings.json"
VAULT = "vault.json"
REQUIRED = (DATABASE, UNSTORED_USAGE, INSTALLATION, SETTINGS, VAULT)
PARTS = (*REQUIRED, LITELLM_DATABASE, AUDIT_HEAD)


class _Header(msgspec.Struct):
    format: int
    release: str


class Manifest(_Header):
    made_at: datetime
    sha256: dict[str, str]
    portal_url: str = ""
    settings_left_out: Sequence[str] = ()


def pack(parts: Path, file: Path, manifest: Manifest, lock: Lock | None = None) -> None:
    """It fills in the manifest's hashes."""
    manifest.sha256 = {name: _hash(parts / name) for name in PARTS if (parts / name).exists()}
    (parts / MANIFEST).write_bytes(msgspec.json.encode(manifest))
    # Made aside and renamed, so that a file of that name is always a whole backup.
    with TemporaryDirectory(prefix=".backup-", dir=file.parent) as aside:
        (draft := Path(aside) / "draft").touch(0o600)
        plain = parts / "archive" if lock else draft
        with tarfile.open(plain, "w") as archive:
            for name in (MANIFEST, *manifest.sha256):
                archive.add(parts / name, name)
        if lock:
            lock.encrypt(plain, draft)
        with draft.open("rb") as stream:
            os.fsync(stream.fileno())
        draft.replace(file)


def unpack(file: Path, parts: Path, opener: Opener | None = None) -> Manifest:
    plain = file
    if is_encrypted(file):
        if opener is None:
            raise StackError(f"{file} is encrypted. Give --identity, --passphrase or --passphrase-file.")
        opener.decrypt(file, plain := parts / "archive")
    try:
        with tarfile.open(plain) as archive:
            for member in archive:
                # By our own names, so that nothing in the archive chooses where it lands.
                if member.name in (MANIFEST, *PARTS) and member.isfile() and (source := archive.extractfile(member)):
                    with (parts / member.name).open("wb") as copy:
                        shutil.copyfileobj(source, copy)
        text = (parts / MANIFEST).read_bytes()
        header = msgspec.json.decode(text, type=_Header)
        # Migrations do not run backwards, and Django says nothing of those that it does not know.
        if header.format > FORMAT or Version(header.release) > Version(version("tenancy-admin")):
            raise StackError(f"{file} was made by a newer release. Upgrade Tenancy Admin, and restore it then.")
        manifest = msgspec.json.decode(text, type=Manifest)
    except (tarfile.TarError, msgspec.DecodeError, InvalidVersion, FileNotFoundError, EOFError):
        raise StackError(f"{file} is not a backup of Tenancy Admin, or is cut short.") from None
    for name in PARTS:
        found = _hash(parts / name) if (parts / name).exists() else None
        if found != manifest.sha256.get(name) or (found is None and name in REQUIRED):
            raise StackError(f"{file} is damaged: its {name} is missing or altered. Use another copy.")
    return manifest


def _hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
