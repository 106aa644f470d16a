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

from tenancy_admin.stack.backup import archive, stores
from tenancy_admin.stack.backup.archive import Lock
from tenancy_admin.stack.errors import StackError
from tenancy_admin.stack.exposure import Exposure
from tenancy_admin.stack.folder import DataFolder
from tenancy_admin.stack.installation import Installation
from tenancy_admin.stack.packages import install_servers
from tenancy_admin.stack.plan import Plan, make_plan
from tenancy_admin.stack.roster import Roster
from tenancy_admin.stack.supervisor import Supervisor, clear_up, say

# What is kept of `Installation`. A restored one makes the rest anew, the servers' passwords and AppRoles always.
LASTING = ("demo", "litellm", "ports")
# The databases hold second factors and LiteLLM's own secrets encrypted with the first two.
LASTING_SECRETS = ("secret_key", "litellm_master_key", "demo_engine_key")
# They hold what sign-ins leave behind, such as a second factor that is being added, or a code that was just used.
FLEETING_TABLES = ("django_session", "cache")
# These are known to hold no secret. A collector's URL may have a token in it.
PLAIN_SETTINGS = frozenset(
    {
        *("trusted_network", "vault_ca_certificate", "vault_namespace", "monitoring_networks", "check_trials"),
        *("currency", "billing_time_zone", "email_from"),
        *("oidc_name", "oidc_scopes", "oidc_groups_claim", "oidc_trust_email"),
    }
)


def back_up(folder: DataFolder, file: Path, lock: Lock | None = None) -> datetime:
    """Works while the installation runs, and while it is stopped."""
    if not folder.installation.exists():
        raise StackError(f"{folder.path} holds no installation that `up` made. Name one with --data-dir.")
    folder.require_whole()
    if file.exists():
        raise StackError(f"{file} exists. Choose another name, or remove it first.")
    try:
        # Credentials are in the clear only inside the data folder, which holds them anyway.
        staging = folder.run if lock else file.parent
        with _running(folder) as plan, TemporaryDirectory(prefix=".backup-", dir=staging) as parts:
            _record(plan, file)
            manifest = archive.BackupManifest(archive.FORMAT, version("tenancy-admin"), datetime.now(UTC), {})
            manifest.portal_url = plan.exposure.portal_url
            _gather(plan, Path(parts), with_credentials=bool(lock))
            manifest.settings_left_out = _gather_settings(plan, Path(parts), with_credentials=bool(lock))
            archive.pack(Path(parts), file, manifest, lock)
    except (VaultError, requests.RequestException) as error:
        raise StackError(f"Vault cannot be read ({type(error).__name__}). `status` says what is wrong.") from None
    except OSError as error:
        raise StackError(f"Cannot write {file}: {error.strerror}.") from error
    return manifest.made_at


@contextmanager
def _running(folder: DataFolder) -> Iterator[Plan]:
    installation, roster = Installation.read(folder.installation), Roster.read(folder)
    stored = folder.read_settings()
    exposure = Exposure.unused(**{name: str(stored[name]) for name in ("portal_url", "gateway_url") if name in stored})
    # A killed supervisor's services serve on, and a backup must not be what stops them.
    if roster and (roster.supervisor.alive or roster.runs("postgres", "vault")):
        yield Plan(folder, installation, exposure, install_servers())
        return
    with folder.claimed():
        clear_up(folder)
        plan, supervisor = make_plan(folder, installation, exposure), Supervisor(folder)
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


def _gather(plan: Plan, parts: Path, *, with_credentials: bool) -> None:
    folder = plan.folder
    # These two before the dump, which then has all that the head names and all that the gateway has let go of.
    with suppress(FileNotFoundError):
        (parts / archive.AUDIT_HEAD).write_bytes((plan.state / archive.AUDIT_HEAD).read_bytes())
    with (parts / archive.UNSTORED_USAGE).open("wb") as usage:
        for segment in sorted((folder / "gateway").rglob("usage-*.jsonl")):
            with suppress(FileNotFoundError):
                lines = segment.read_bytes()
                usage.write(lines[: lines.rfind(b"\n") + 1])
    without = [f"--exclude-table-data={table}" for table in FLEETING_TABLES]
    for name, url in stores.databases(plan).items():
        stores.run_client(plan, "pg_dump", url, "--format=custom", *without, "--file", parts / name)
    # And Vault after it, so that it has every version that the dump names.
    secrets = stores.read_vault(stores.vault_as_worker(plan), plan.installation, with_keys=with_credentials)
    (parts / archive.VAULT).write_bytes(msgspec.json.encode(secrets))
    names = (*LASTING, *LASTING_SECRETS) if with_credentials else LASTING
    (parts / archive.INSTALLATION).write_text(json.dumps({name: getattr(plan.installation, name) for name in names}))


def _gather_settings(plan: Plan, parts: Path, *, with_credentials: bool) -> list[str]:
    """Returns the names of those that are left out."""
    own = {name: value for name, value in plan.folder.read_settings().items() if name not in plan.settings()}
    kept = {name: value for name, value in own.items() if with_credentials or _is_plain(name, value)}
    (parts / archive.SETTINGS).write_text(json.dumps(kept))
    return sorted(own.keys() - kept)


def _is_plain(name: str, value: object) -> bool:
    # The issuer and the client's id are no secret, but nothing would start with them and no secret.
    return name in PLAIN_SETTINGS or not value or (name == "email_url" and "@" not in str(value))
