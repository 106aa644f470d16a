import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil

from tenancy_admin.stack.errors import StackError
from tenancy_admin.stack.health import postgres_problem
from tenancy_admin.stack.host import LOOPBACK, unprivileged
from tenancy_admin.stack.service import Command, Service

# The name of both the role and its database.
OWNER = "tenancy"
OWN_FOLDER = Path("/proc/self/cwd")


class Postgres(Service):
    name = "postgres"
    # A fast shutdown: SIGTERM would wait for every client to leave.
    stop_signal = signal.SIGINT
    role_options = "LOGIN"
    initdb_options: tuple[str, ...] = ()
    server_options: tuple[str, ...] = ()

    def __init__(self, programs: Path, folder: Path, logs: Path, port: int, password: str) -> None:
        super().__init__(logs)
        self.programs = programs
        self.folder = folder
        self.port = port
        self.password = password
        self.url = f"postgresql://{OWNER}:{password}@{LOOPBACK}:{port}/{OWNER}"
        self._guests: dict[str, str] = {}

    def host(self, name: str, password: str) -> str:
        """The URL of another program's database, whose role can open no other. Ask before the server starts."""
        self._guests[name] = password
        return f"postgresql://{name}:{password}@{LOOPBACK}:{self.port}/{name}"

    def prepare(self) -> Command:
        if not self.folder.exists():
            self._create()
        self._forget_dead_server()
        for name, password in self._guests.items():
            self._admit(name, password)
        # No Unix socket: its path has a short limit, which a deep data folder would pass.
        listen = ("-h", LOOPBACK, "-p", str(self.port), "-k", "")
        return self._command(self.folder, "postgres", *listen, *self.server_options)

    def answers(self) -> bool:
        return not postgres_problem(self.url)

    def _forget_dead_server(self) -> None:
        # PostgreSQL takes any process with its last id for itself, even a zombie or a stranger.
        pid_file = self.folder / "postmaster.pid"
        with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
            first_line = pid_file.read_text().partition("\n")[0]
            holder = psutil.Process(int(first_line)) if first_line.isdigit() else None
            if not holder or holder.status() == psutil.STATUS_ZOMBIE or holder.name() != "postgres":
                pid_file.unlink()

    def _create(self) -> None:
        # Built aside and renamed, so that an interrupted first run leaves no half-made database.
        draft = self.folder.with_name(self.folder.name + ".new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700, parents=True)
        if account := unprivileged():
            os.chown(draft, *account)
        options = ("--username=postgres", "--encoding=UTF8", "--locale=C", "--auth=reject")
        _run(self._command(draft, "initdb", *options, *self.initdb_options))
        _run(
            self._command(draft, "postgres", "-c", "exit_on_error=on", "postgres", single_user=True),
            f"CREATE ROLE {OWNER} {self.role_options} PASSWORD '{self.password}'\n"
            f"CREATE DATABASE {OWNER} OWNER {OWNER}\n",
        )
        # The superuser has no password and no way in.
        (draft / "pg_hba.conf").write_text(f"host all {OWNER} {LOOPBACK}/32 scram-sha-256\n")
        draft.rename(self.folder)

    def _admit(self, name: str, password: str) -> None:
        access, rule = self.folder / "pg_hba.conf", f"host {name} {name} {LOOPBACK}/32 scram-sha-256\n"
        if rule in access.read_text():
            return
        # Without the rule nobody has ever connected, so what an interrupted start left is empty.
        _run(
            self._command(self.folder, "postgres", "-c", "exit_on_error=on", "postgres", single_user=True),
            f"DROP DATABASE IF EXISTS {name}\nDROP ROLE IF EXISTS {name}\n"
            f"CREATE ROLE {name} LOGIN PASSWORD '{password}'\nCREATE DATABASE {name} OWNER {name}\n",
        )
        with access.open("a") as file:
            file.write(rule)

    def _command(self, folder: Path, program: str, *options: str, single_user: bool = False) -> Command:
        account = unprivileged()
        # PostgreSQL refuses root, and another user cannot walk down to a private data folder. Started
        # inside the folder, it reaches it as its own working directory, and nothing has to be opened up.
        data = OWN_FOLDER if account and OWN_FOLDER.exists() else folder
        mode = ["--single"] if single_user else []
        return Command([self.programs / "bin" / program, *mode, "-D", data, *options], folder, account=account)


def _run(command: Command, statements: str = "") -> None:
    process = command.spawn(stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    _, errors = process.communicate(statements.encode())
    if process.returncode:
        raise StackError(f"Could not create the database in {command.folder}:\n{errors.decode().strip()}")
