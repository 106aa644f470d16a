"""A replica's folder: its usage log, and the little that it must remember across a restart."""

import fcntl
import secrets
import socket
from pathlib import Path

from tenancy_gateway.environment import SettingError


class FolderInUse(SettingError):
    pass


class Folder:
    def __init__(self, path: Path, gateway: str) -> None:
        self.path = path
        self._floor_file = path / f"{gateway}.floor"
        try:
            path.mkdir(parents=True, exist_ok=True, mode=0o700)
            # Open for as long as the process lives. The system drops the lock when it dies.
            self._lock = (path / "lock").open("w")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.replica = self._name()
        except BlockingIOError:
            raise FolderInUse(f"Another replica is using {path}. Give each its own log folder.") from None
        except OSError as error:
            raise SettingError(f"The log folder {path} cannot be used: {error.strerror}.") from None

    def read_floor(self) -> int:
        """The newest snapshot version that was ever served from this folder."""
        text = _read(self._floor_file)
        return int(text) if text.isdecimal() else 0

    def write_floor(self, version: int) -> None:
        _replace(self._floor_file, str(version))

    def _name(self) -> str:
        # Keeping its name lets a restarted replica replace the lease that it left behind.
        file = self.path / "replica"
        if not (name := _read(file)):
            name = f"{socket.gethostname()[:40]}-{secrets.token_hex(3)}"
            _replace(file, name)
        return name


def _read(file: Path) -> str:
    return file.read_text().strip() if file.exists() else ""


def _replace(file: Path, text: str) -> None:
    draft = file.with_suffix(".new")
    draft.write_text(text)
    draft.replace(file)
