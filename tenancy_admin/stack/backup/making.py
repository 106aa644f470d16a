import getpass
import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import requests
from hvac.exceptions import VaultError

from tenancy_admin.stack.backup import archive, stores, vault_contents
from tenancy_admin.stack.errors import StackError
from tenancy_admin.stack.exposure import Exposure
from tenancy_admin.stack.folder import DataFolder
from tenancy_admin.stack.installation import Installation
from tenancy_admin.stack.packages import install_servers
from tenancy_admin.stack.plan import Plan, make_plan
from tenancy_admin.stack.roster import Roster
from tenancy_admin.stack.supervisor import Supervisor, clear_up, say

# A restored installation gets new passwords and AppRoles. These it needs: the database is signed or encrypted
# with them, or names them.
LASTING = ("demo", "secret_key", "demo_engine_key", "litellm", "litellm_master_key", "ports")


def back_up(folder: DataFolder, file: Path) -> datetime:
    """Works while the installation runs, and while it is stopped."""
    if not folder.installation.exists():
        raise StackError(f"{folder.path} holds no installation that `up` made. Name one with --data-dir.")
    folder.require_whole()
    if file.exists():
        raise StackError(f"{file} exists. Choose another name, or remove it first.")
    try:
        with TemporaryDirectory(prefix=".backup-", dir=file.parent) as parts, _running(folder) as plan:
            _record(plan, file)
            made_at = datetime.now(UTC)
            _gather(plan, Path(parts))
            archive.pack(Path(parts), file, release=version("tenancy-admin"), made_at=made_at)
    except (VaultError, requests.RequestException) as error:
        raise StackError(f"Vault cannot be read ({type(error).__name__}). `status` says what is wrong.") from None
    except OSError as error:
        raise StackError(f"Cannot write {file}: {error.strerror}.") from error
    return made_at


@contextmanager
def _running(folder: DataFolder) -> Iterator[Plan]:
    installation, roster = Installation.read(folder.installation), Roster.read(folder)
    # A killed supervisor's services serve on, and a backup must not be what stops them.
    if roster and (roster.supervisor.alive or roster.runs("postgres", "vault")):
        yield Plan(folder, installation, Exposure.unused(), install_servers())
        return
    with folder.claimed():
        clear_up(folder)
        plan, supervisor = make_plan(folder, installation, Exposure.unused()), Supervisor(folder)
        with supervisor.in_charge(for_a_task=True):
            supervisor.start(plan.vault, plan.postgres)
            yield plan


def _record(plan: Plan, file: Path) -> None:
    """First, so that a restored log shows the backup that it came from."""
    # Root may back up another user's installation, and must leave no file there that its owner cannot read.
    owner = plan.folder.installation.stat()
    account = None if owner.st_uid == os.geteuid() else (owner.st_uid, owner.st_gid)
    who = {"LOGNAME": getpass.getuser()} if account else {}
    command = replace(plan.management_command("record_backup", str(file), variables=who).command, account=account)
    # An installation that is broken may be the one that most needs saving.
    with suppress(OSError):
        if command.spawn(stdout=subprocess.DEVNULL, stderr=None).wait() == 0:
            return
    say("This backup could not be put in the audit log. It is taken all the same.")


def _gather(plan: Plan, parts: Path) -> None:
    folder = plan.folder
    # These two before the dump, which then has all that the head names and all that the gateway has let go of.
    with suppress(FileNotFoundError):
        (parts / archive.AUDIT_HEAD).write_bytes((plan.state / archive.AUDIT_HEAD).read_bytes())
    with (parts / archive.UNSTORED_USAGE).open("wb") as usage:
        for segment in sorted((folder / "gateway").rglob("usage-*.jsonl")):
            with suppress(FileNotFoundError):
                lines = segment.read_bytes()
                usage.write(lines[: lines.rfind(b"\n") + 1])
    for name, url in stores.databases(plan).items():
        stores.run_client(plan, "pg_dump", url, "--format=custom", "--file", parts / name)
    # And Vault after it, so that it has every version that the dump names.
    (parts / archive.VAULT).write_bytes(msgspec.json.encode(vault_contents.read(stores.vault_as_worker(plan))))
    lasting = {name: getattr(plan.installation, name) for name in LASTING}
    (parts / archive.INSTALLATION).write_text(json.dumps(lasting))
    own = {name: value for name, value in folder.read_settings().items() if name not in plan.settings()}
    (parts / archive.SETTINGS).write_text(json.dumps(own))
