"""The record of which processes an installation runs, for `status` and for clearing up after a crash."""

import contextlib
import os
import time
from pathlib import Path

import msgspec
import psutil

from tenancy_admin.stack.folder import DataFolder
from tenancy_admin.stack.host import write_private

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
ORPHAN_STOP_SECONDS = 10


class Entry(msgspec.Struct):
    pid: int
    # Ids are reused, so an id means our process only together with the moment of its birth.
    birth: str
    stop_signal: int = 0
    health_url: str = ""
    started: bool = False
    restarts: int = 0

    @property
    def alive(self) -> bool:
        return bool(self.birth) and birth(self.pid) == self.birth


class Roster(msgspec.Struct):
    supervisor: Entry
    # In the order of starting.
    services: dict[str, Entry] = {}

    @classmethod
    def of_this_process(cls) -> "Roster":
        return cls(Entry(os.getpid(), birth(os.getpid())))

    @classmethod
    def read(cls, folder: DataFolder) -> "Roster | None":
        try:
            return msgspec.json.decode(_path(folder).read_bytes(), type=cls)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def runs(self, *names: str) -> bool:
        return all(name in self.services and self.services[name].alive for name in names)

    def write(self, folder: DataFolder) -> None:
        write_private(_path(folder), msgspec.json.encode(self))


def birth(pid: int) -> str:
    """When a process began, or nothing if it has ended."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return ""
        if not BOOT_ID.exists():
            return str(process.create_time())
        # Ticks since boot, which do not move when the clock is set.
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]
        return f"{BOOT_ID.read_text().strip()}:{ticks}"
    except (psutil.Error, OSError):
        return ""


def stop_orphans(folder: DataFolder) -> list[str]:
    """Stop what a killed supervisor left behind, and return the names. The caller holds the folder's lock."""
    roster = Roster.read(folder)
    # With its supervisor alive, this is a copy of a folder in use, and the processes are the original's.
    if roster is None or roster.supervisor.alive:
        return []
    stopped = []
    for name, entry in reversed(roster.services.items()):
        if family := _family(entry, folder):
            _stop(entry, family)
            stopped.append(name)
    return stopped


def _family(entry: Entry, folder: DataFolder) -> list[psutil.Process]:
    """A service's process and its workers: each service leads a session of its own."""
    leader_alive = entry.alive
    if not leader_alive and birth(entry.pid):
        return []
    family = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getsid(process.pid) != entry.pid or not birth(process.pid):
                continue
            # With the leader gone, the session could be a later one of the same number.
            if leader_alive or Path(process.cwd()).is_relative_to(folder.path):
                family.append(process)
    return family


def _stop(entry: Entry, family: list[psutil.Process]) -> None:
    if entry.alive:
        with contextlib.suppress(ProcessLookupError):
            os.kill(entry.pid, entry.stop_signal)
        _await_end([entry.pid])
    for process in family:
        # psutil signals a process only while its id still means the same one.
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    _await_end([process.pid for process in family])


def _await_end(pids: list[int]) -> None:
    deadline = time.monotonic() + ORPHAN_STOP_SECONDS
    while any(map(birth, pids)) and time.monotonic() < deadline:
        time.sleep(0.02)


def _path(folder: DataFolder) -> Path:
    return folder.run / "processes.json"
