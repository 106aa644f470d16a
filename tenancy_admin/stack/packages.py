"""Installs the servers from conda-forge, once for each machine.

`python -m tenancy_admin.stack.packages` writes the lock for the platform that it runs on.
"""

import asyncio
import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import rattler

from tenancy_admin.stack.errors import StackError
from tenancy_gateway import environment

CHANNEL = "conda-forge"
# A PostgreSQL of another major version cannot open existing data, so the majors hold even with no lock.
SERVERS = ("postgresql 18.*", "redis-server 8.*", "vault 2.*", "nginx 1.*")
LOCKS = Path(__file__).parent / "locks"


def install_servers() -> Path:
    """Return the folder that holds the servers' programs, installing them on first use."""
    lock = _lock_path()
    return install("servers", SERVERS, lock.read_text() if lock.exists() else "")


def install(name: str, specs: Sequence[str], lock: str = "") -> Path:
    cache = cache_folder()
    digest = hashlib.sha256(f"{rattler.Subdir.current()} {specs} {lock}".encode()).hexdigest()
    prefix = cache / f"{name}-{digest[:12]}"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    # PostgreSQL may run as another user, who must be able to read all of this.
    umask = os.umask(0o022)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "install.lock").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            if not complete.exists():
                print(f"Installing {', '.join(specs)} from {CHANNEL} into {prefix}", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install(specs, lock, prefix))
                complete.touch()
    # py-rattler's exceptions have no base class of their own.
    except Exception as error:
        raise StackError(
            f"Could not install from {CHANNEL} into {cache}: {error}\n"
            "The first run needs the network and 1 GB of disk. TENANCY_CACHE_DIR names another folder."
        ) from error
    finally:
        os.umask(umask)
    return prefix


def cache_folder() -> Path:
    if chosen := environment.read("cache_dir"):
        return Path(chosen).resolve()
    if os.geteuid() == 0:
        # Root's home is closed to the user that PostgreSQL runs as.
        return Path("/var/cache/tenancy-admin")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tenancy-admin"


async def _install(specs: Sequence[str], lock: str, prefix: Path) -> None:
    records = [_locked(line) for line in lock.splitlines()] if lock else await _solve(specs)
    await rattler.install(
        records,
        prefix,
        cache_dir=prefix.parent / "packages",
        execute_link_scripts=False,
        show_progress=False,
        reporter=_Progress(),  # type: ignore[abstract]  # The callbacks left out do nothing.
    )


async def _solve(specs: Sequence[str]) -> list[rattler.RepoDataRecord]:
    return await rattler.solve([CHANNEL], specs, virtual_packages=rattler.VirtualPackage.detect())


class _Progress(rattler.InstallerReporter):
    """Plain lines, which read as well in a log as on a terminal."""

    def __init__(self) -> None:
        self.total = self.done = 0

    def on_transaction_start(self, total_operations: int) -> None:
        self.total = total_operations

    def on_transaction_operation_complete(self, operation: int) -> None:
        self.done += 1
        if self.done % 10 == 0 or self.done == self.total:
            print(f"  {self.done} of {self.total} packages", file=sys.stderr)


def _lock_path() -> Path:
    return LOCKS / f"{rattler.Subdir.current()}.lock"


def _locked(line: str) -> rattler.RepoDataRecord:
    path, sha256 = line.split()
    subdir, file_name = path.split("/")
    name, version, build = file_name.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = rattler.PackageRecord(name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(sha256))
    channel = rattler.Channel(CHANNEL).base_url
    return rattler.RepoDataRecord(package, file_name, channel + path, channel)


def write_lock() -> None:
    records = sorted(asyncio.run(_solve(SERVERS)), key=lambda record: record.file_name)
    lines = [f"{record.subdir}/{record.file_name} {(record.sha256 or b'').hex()}\n" for record in records]
    _lock_path().write_text("".join(lines))


if __name__ == "__main__":
    write_lock()
