"""The data folder: everything that one embedded installation keeps."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tenancy_admin.stack.errors import StackError
from tenancy_admin.stack.host import write_private

SETTINGS_FILE = "settings.json"


@dataclass(frozen=True)
class DataFolder:
    path: Path

    @classmethod
    def default(cls, *, demo: bool) -> "DataFolder":
        home = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
        return cls(home / "tenancy-admin" / ("demo" if demo else "main"))

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def settings(self) -> Path:
        return self / SETTINGS_FILE

    @property
    def installation(self) -> Path:
        return self / "installation.json"

    @property
    def logs(self) -> Path:
        return self / "logs"

    @property
    def run(self) -> Path:
        """What matters only while processes run."""
        return self / "run"

    @property
    def restoring(self) -> Path:
        """The unpacked backup. While it is there, the restore has not finished."""
        return self / "restoring"

    @property
    def gateway_secret_id(self) -> Path:
        """A copy of what `installation` holds, which the gateway follows while it runs."""
        return self.run / "gateway-secret-id"

    @property
    def variables(self) -> Path:
        """The settings that the services were given as variables, for commands that are run from another shell."""
        return self.run / "variables.json"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against a second copy. The system lets go of the lock even after SIGKILL."""
        self.require_own()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not any(self.path.iterdir()):
                self.path.chmod(0o700)
            self.run.mkdir(mode=0o700, exist_ok=True)
            lock = (self.run / "lock").open("w")
        except OSError as error:
            raise StackError(f"Cannot use {self.path} as the data folder: {error.strerror}.") from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StackError(
                    f"Tenancy Admin is already running on {self.path}. "
                    "Stop it first, or choose another folder with --data-dir."
                ) from None
            yield

    def require_own(self) -> None:
        if self.installation.exists() and (owner := self.installation.stat().st_uid) != os.geteuid():
            # We would write its files anew as our own, and its owner could no longer read them.
            raise StackError(f"{self.path} belongs to the user with id {owner}. Run this as that user.")

    def require_whole(self) -> None:
        if self.restoring.exists():
            raise StackError(f"A restore into {self.path} did not finish. Run `restore` again.")

    def hand_gateway(self, secret_id: str) -> None:
        write_private(self.gateway_secret_id, secret_id)

    def read_settings(self) -> dict[str, object]:
        try:
            return {**json.loads(self.settings.read_text())} if self.settings.exists() else {}
        except (ValueError, TypeError) as error:
            raise StackError(f"{self.settings} is not a JSON object: {error}. Mend or delete it.") from error

    def update_settings(self, values: Mapping[str, object]) -> None:
        """Settings that a person added to the file, such as the mail server, stay."""
        write_private(self.settings, json.dumps({**self.read_settings(), **values}, indent=2) + "\n")
