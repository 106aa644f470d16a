import json
import shutil
from pathlib import Path
from typing import Any

import msgspec

from tenancy_admin.stack.backup import archive, stores
from tenancy_admin.stack.backup.archive import Opener
from tenancy_admin.stack.errors import StackError
from tenancy_admin.stack.exposure import Exposure
from tenancy_admin.stack.folder import DataFolder
from tenancy_admin.stack.installation import Installation
from tenancy_admin.stack.plan import make_plan
from tenancy_admin.stack.supervisor import Supervisor, clear_up, say


def restore(file: Path, folder: DataFolder, opener: Opener | None = None) -> dict[str, Any]:
    """Makes a stopped installation in a folder that is new, or that holds only a restore which did not finish."""
    if not file.is_file():
        raise StackError(f"{file} is not a file.")
    if file.resolve().is_relative_to(folder.path.resolve()):
        raise StackError(f"{file} is inside {folder.path}, which must be empty. Move the backup out of it.")
    with folder.claimed():
        _clear(folder)
        try:
            manifest = archive.unpack(file, folder.restoring, opener)
        except (StackError, OSError) as error:
            shutil.rmtree(folder.restoring)
            raise StackError(str(error)) from error
        report = _rebuild(folder, folder.restoring, manifest)
        shutil.rmtree(folder.restoring)
    return report


def _clear(folder: DataFolder) -> None:
    present = [path for path in folder.path.iterdir() if path != folder.run and path.name != "lost+found"]
    if present and not folder.restoring.exists():
        raise StackError(f"{folder.path} is not empty. Move it aside, or restore into another with --data-dir.")
    clear_up(folder)
    # The marker itself stays, or an interruption here would leave what looks like an installation.
    folder.restoring.mkdir(mode=0o700, exist_ok=True)
    for path in (*folder.restoring.iterdir(), *(path for path in present if path != folder.restoring)):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _rebuild(folder: DataFolder, parts: Path, manifest: archive.BackupManifest) -> dict[str, Any]:
    installation = Installation.read(parts / archive.INSTALLATION)
    folder.update_settings(json.loads((parts / archive.SETTINGS).read_text()))
    plan, supervisor = make_plan(folder, installation, Exposure.unused(manifest.portal_url)), Supervisor(folder)
    databases = stores.databases(plan)
    with supervisor.in_charge(for_a_task=True):
        say(f"Restoring the backup of {manifest.made_at:%Y-%m-%d %H:%M} UTC into {folder.path}")
        supervisor.start(*plan.stores())
        for name, url in databases.items():
            stores.run_client(plan, "pg_restore", url, "--no-owner", "--single-transaction", parts / name)
        if archive.AUDIT_HEAD in manifest.sha256:
            shutil.copyfile(parts / archive.AUDIT_HEAD, plan.state / archive.AUDIT_HEAD)
        secrets = msgspec.json.decode((parts / archive.VAULT).read_bytes(), type=list[stores.Secret])
        stores.write_vault(stores.vault_as_worker(plan), installation, secrets)
        options = ["--made-at", manifest.made_at.isoformat(), "--usage", str(parts / archive.UNSTORED_USAGE)]
        options += [f"--setting-left-out={name}" for name in manifest.settings_left_out]
        supervisor.run_once(finish := plan.management_command("finish_restore", *options))
    return json.loads(finish.output.splitlines()[-1])
