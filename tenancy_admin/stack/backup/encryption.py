"""A backup in age's format, which the `age` tool opens too."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyrage
from pyrage import ssh, x25519

from tenancy_admin.stack.errors import StackError
from tenancy_gateway.environment import SettingError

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
