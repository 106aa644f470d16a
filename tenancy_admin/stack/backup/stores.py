"""What a backup and a restore share: the ways into PostgreSQL and Vault, and what is kept of Vault."""

import os
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import hvac
import msgspec
from hvac.exceptions import InvalidPath

from apps.litellm.vault_paths import MASTER_KEYS
from tenancy_admin.stack import litellm
from tenancy_admin.stack.backup import archive
from tenancy_admin.stack.errors import StackError
from tenancy_admin.stack.installation import Installation
from tenancy_admin.stack.plan import Plan
from tenancy_admin.stack.vault_access import MOUNT
from tenancy_gateway.vault_paths import ENGINE_KEYS, SALTS

# The ways into an installation's PostgreSQL and Vault that a backup and a restore share.


def databases(plan: Plan) -> dict[str, str]:
    """By the part of the archive that holds each. Ask before PostgreSQL starts."""
    urls = {archive.DATABASE: plan.postgres.url}
    if plan.installation.litellm:
        urls[archive.LITELLM_DATABASE] = plan.postgres.host(litellm.NAME, plan.installation.litellm_postgres_password)
    return urls


def run_client(plan: Plan, program: str, url: str, *arguments: str | Path) -> None:
    parts = urlsplit(url)
    # The password travels in the environment, since every user can read the arguments.
    variables = {"PGPASSWORD": parts.password or "", "PATH": os.defpath}
    command = [plan.programs / "bin" / program, f"--dbname={url.replace(f':{parts.password}@', '@')}", *arguments]
    result = subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        raise StackError(f"{program} failed:\n{result.stderr.strip()}")


def vault_as_worker(plan: Plan) -> hvac.Client:
    client = plan.vault.keyholder.client()
    client.auth.approle.login(*plan.installation.approles["worker"])
    return client


# What a backup keeps of Vault: version numbers, and if it is encrypted, engines' and gateways' keys. Never a salt.


# Keys that `up` made up for its own LiteLLM and simulated engines. Nobody could enter them again.
GENERATED = ("litellm_master_key", "demo_engine_key")


class Secret(msgspec.Struct):
    path: str
    latest: int
    versions: dict[int, dict[str, str]]
    # Like `versions`, but each value names the field of `Installation` that has the key.
    generated: dict[int, dict[str, str]] = {}


def read_vault(worker: hvac.Client, installation: Installation, *, with_keys: bool) -> list[Secret]:
    """With the workers' AppRole, which could not read a salt if it tried."""
    kv, secrets = worker.secrets.kv.v2, []
    names = {getattr(installation, name): name for name in GENERATED}
    for folder in (SALTS, ENGINE_KEYS, MASTER_KEYS):
        for path in _paths(worker, folder):
            about = kv.read_secret_metadata(path, MOUNT)["data"]
            secrets.append(secret := Secret(path, about["current_version"], {}))
            kept = [int(n) for n, version in about["versions"].items() if folder != SALTS and not version["destroyed"]]
            for number in kept:
                fields = kv.read_secret_version(path, number, MOUNT, True)["data"]["data"]
                if all(key in names for key in fields.values()):
                    secret.generated[number] = {field: names[key] for field, key in fields.items()}
                elif with_keys:
                    secret.versions[number] = fields
    return secrets


def write_vault(worker: hvac.Client, installation: Installation, secrets: list[Secret]) -> None:
    """Every version is written, so that the numbers in the database keep their meaning and none is given twice."""
    kv = worker.secrets.kv.v2
    keys = {name: getattr(installation, name) for name in GENERATED}
    for secret in secrets:
        generated = {n: {field: keys[name] for field, name in each.items()} for n, each in secret.generated.items()}
        versions, numbers = secret.versions | generated, range(1, secret.latest + 1)
        for number in numbers:
            kv.create_or_update_secret(secret.path, versions.get(number, {"gone": ""}), number - 1, MOUNT)
        if gone := [number for number in numbers if number not in versions]:
            kv.destroy_secret_versions(secret.path, gone, MOUNT)


def _paths(worker: hvac.Client, folder: str) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in worker.secrets.kv.v2.list_secrets(folder, MOUNT)["data"]["keys"]]
    except InvalidPath:
        return []
