"""What a backup keeps of Vault: engines' and gateways' keys, and of each salt only its version number."""

import hvac
import msgspec
from hvac.exceptions import InvalidPath

from apps.gateways.vault_paths import MASTER_KEYS
from tenancy_admin.stack.vault_access import MOUNT
from tenancy_gateway.vault_paths import ENGINE_KEYS, SALTS


class Secret(msgspec.Struct):
    path: str
    latest: int
    versions: dict[int, dict[str, str]]


def read(worker: hvac.Client) -> list[Secret]:
    """With the workers' AppRole, which could not read a salt if it tried."""
    kv, secrets = worker.secrets.kv.v2, []
    for folder in (SALTS, ENGINE_KEYS, MASTER_KEYS):
        for path in _paths(worker, folder):
            about = kv.read_secret_metadata(path, MOUNT)["data"]
            kept = [int(n) for n, version in about["versions"].items() if folder != SALTS and not version["destroyed"]]
            versions = {n: kv.read_secret_version(path, n, MOUNT, True)["data"]["data"] for n in kept}
            secrets.append(Secret(path, about["current_version"], versions))
    return secrets


def write(worker: hvac.Client, secrets: list[Secret]) -> None:
    """Every version is written, so that the numbers in the database keep their meaning and none is given twice."""
    kv = worker.secrets.kv.v2
    for secret in secrets:
        numbers = range(1, secret.latest + 1)
        for number in numbers:
            kv.create_or_update_secret(secret.path, secret.versions.get(number, {"gone": ""}), number - 1, MOUNT)
        if gone := [number for number in numbers if number not in secret.versions]:
            kv.destroy_secret_versions(secret.path, gone, MOUNT)


def _paths(worker: hvac.Client, folder: str) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in worker.secrets.kv.v2.list_secrets(folder, MOUNT)["data"]["keys"]]
    except InvalidPath:
        return []
