"""The backup file, and its encryption."""

import hashlib
import os
import shutil
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import pyrage
from packaging.version import InvalidVersion, Version
from pyrage import ssh, x25519

from tenancy_admin.stack.errors import StackError
from tenancy_gateway.environment import SettingError

# A backup in age's format, which the `age` tool opens too.


HEADERS = (b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED FILE-----")
SHORTEST_PASSPHRASE = 12


@dataclass(frozen=True)
class Lock:
    """Recipients or a passphrase. The format does not allow both."""

    recipients: Sequence[x25519.Recipient | ssh.Recipient] = ()
    passphrase: str = field(default="", repr=False)

    @classmethod
    def for_recipients(cls, texts: Sequence[str]) -> "Lock":
        try:
            return cls([(ssh if text.startswith("ssh-") else x25519).Recipient.from_str(text) for text in texts])
        except pyrage.RecipientError:
            # Not quoted, since it may be the secret half.
            raise SettingError("A recipient is a public key: age1… from `age-keygen`, or one of SSH's.") from None

    @classmethod
    def for_passphrase(cls, passphrase: str) -> "Lock":
        if len(passphrase) < SHORTEST_PASSPHRASE:
            raise SettingError(f"The passphrase must have {SHORTEST_PASSPHRASE} characters or more.")
        return cls(passphrase=passphrase)

    def encrypt(self, plain: Path, sealed: Path) -> None:
        with plain.open("rb") as source, sealed.open("wb") as target:
            if self.passphrase:
                # The library streams only for recipients.
                target.write(pyrage.passphrase.encrypt(source.read(), self.passphrase))
            else:
                pyrage.encrypt_io(source, target, self.recipients)


@dataclass(frozen=True)
class Opener:
    identities: Sequence[x25519.Identity | ssh.Identity] = ()
    passphrase: str = field(default="", repr=False)

    @classmethod
    def from_identity_file(cls, file: Path) -> "Opener":
        text = file.read_text(errors="replace")
        lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("#")]
        try:
            if text.startswith("-----BEGIN"):
                return cls([ssh.Identity.from_buffer(text.encode())])
            return cls([x25519.Identity.from_str(line) for line in lines or [""]])
        except pyrage.IdentityError:
            raise SettingError(
                f"{file} is not a key from `age-keygen`, nor an SSH key without a passphrase. "
                "For any other kind, decrypt the backup with `age --decrypt` and restore the result."
            ) from None

    def decrypt(self, sealed: Path, plain: Path) -> None:
        try:
            with sealed.open("rb") as source, plain.open("wb") as target:
                if self.passphrase:
                    target.write(pyrage.passphrase.decrypt(source.read(), self.passphrase))
                else:
                    pyrage.decrypt_io(source, target, self.identities)
        except (pyrage.DecryptError, OSError) as error:
            raise StackError(
                f"{sealed} cannot be decrypted ({error}). The key or passphrase is wrong, or the file is damaged."
            ) from None


def is_encrypted(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(64).startswith(HEADERS)


# The backup file: a tar archive of parts, with a manifest that gives each one's hash.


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


class BackupManifest(_Header):
    made_at: datetime
    sha256: dict[str, str]
    portal_url: str = ""
    settings_left_out: Sequence[str] = ()


def pack(parts: Path, file: Path, manifest: BackupManifest, lock: Lock | None = None) -> None:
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


def unpack(file: Path, parts: Path, opener: Opener | None = None) -> BackupManifest:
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
        manifest = msgspec.json.decode(text, type=BackupManifest)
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
