"""One long-running child process: how to start it, tell that it answers, and stop it."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import psutil

from tenancy_admin.stack.errors import StackError
from tenancy_admin.stack.health import http_problem

START_SECONDS = 120
STOP_SECONDS = 15
POLL_SECONDS = 0.1
LOG_BYTES = 50 * 1024 * 1024


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    folder: Path
    # Secrets travel here or in a file, never in the arguments, which every user can read.
    environment: Mapping[str, str] = field(default_factory=lambda: {"LC_ALL": "C", "PATH": os.defpath})
    # The user and group ids to run as, if not our own.
    account: tuple[int, int] | None = None

    def spawn(
        self, *, stdout: IO[Any] | int, stderr: IO[Any] | int | None, stdin: int = subprocess.DEVNULL
    ) -> subprocess.Popen[bytes]:
        user, group = self.account or (None, None)
        return subprocess.Popen(
            self.arguments,
            cwd=self.folder,
            env=self.environment,
            user=user,
            group=group,
            extra_groups=[] if self.account else None,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            umask=0o077,
            # Ctrl-C then reaches only the parent, which stops things in order.
            start_new_session=True,
        )


class Service(ABC):
    name: str
    # Where `status` can ask after its health, if it speaks HTTP.
    health_url = ""
    stop_signal = signal.SIGTERM

    def __init__(self, logs: Path) -> None:
        self.log = logs / f"{self.name}.log"
        self.process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def prepare(self) -> Command:
        """Write whatever the process needs on disk, and say how to run it."""

    def answers(self) -> bool:
        """Asked after each launch until it is true. It may finish the start, as by unsealing."""
        return not self.health_url or not http_problem(self.health_url)

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def launch(self) -> int:
        """Start the process without waiting for it, and return its id."""
        self.log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self.process = self.spawn(self.prepare(), log)
        return self.process.pid

    def spawn(self, command: Command, log: IO[bytes]) -> subprocess.Popen[bytes]:
        return command.spawn(stdout=log, stderr=log)

    def start(self) -> None:
        """Launch, unless it is running, and wait until it answers."""
        if not self.running:
            self.launch()
        deadline = time.monotonic() + START_SECONDS
        while not self.has_started(deadline):
            time.sleep(POLL_SECONDS)

    def has_started(self, deadline: float) -> bool:
        if not self.running:
            raise self.failure("stopped as it started")
        if time.monotonic() > deadline:
            raise self.failure(f"did not answer within {START_SECONDS} seconds")
        return self.answers()

    def ask_to_stop(self) -> None:
        if self.process:
            self.process.send_signal(self.stop_signal)

    def await_stop(self) -> None:
        """Wait for the process to end, then kill whatever is left of it and of its children."""
        if self.process is None:
            return
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(STOP_SECONDS)
        if self.running:
            # PostgreSQL's children leave its process group.
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process(self.process.pid).children(recursive=True):
                    child.kill()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.process = None

    def stop(self) -> None:
        self.ask_to_stop()
        self.await_stop()

    def rotate_log(self) -> None:
        """Keep one older file. The process appends, so its log can be emptied under it."""
        with contextlib.suppress(OSError):
            if self.log.stat().st_size > LOG_BYTES:
                shutil.copyfile(self.log, self.log.with_suffix(".log.1"))
                os.truncate(self.log, 0)

    def failure(self, what_happened: str) -> StackError:
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - 4000))
            tail = log.read().decode(errors="replace").splitlines()[-12:]
        return StackError("\n  ".join([f"{self.name} {what_happened}. The end of {self.log}:", *tail]))
