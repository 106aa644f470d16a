"""Salts in Vault. This can write and destroy them. It cannot read one, and neither can its policy."""

import secrets
from uuid import UUID

from django.conf import settings
from hvac.api.secrets_engines import KvV2
from hvac.exceptions import InvalidPath

from apps.common.vault import vault
from tenancy_gateway.vault_paths import SALT_FIELD, salt_path

SALT_BYTES = 32


def write(scope: UUID, operation: UUID) -> int:
    """Writes the scope's next salt and returns its version. Repeating an operation writes nothing."""
    path, marker = salt_path(str(scope)), f"op_{operation.hex}"
    with vault() as kv:
        latest = _metadata(kv, path)["current_version"]
        if latest and marker in _field_names(kv, path, latest):
            return latest
        reply = kv.create_or_update_secret(
            path, {SALT_FIELD: secrets.token_hex(SALT_BYTES), marker: ""}, latest, settings.VAULT_MOUNT
        )
    return reply["data"]["version"]


def latest_version(scope: UUID) -> int:
    """0 if it has none."""
    with vault() as kv:
        return _metadata(kv, salt_path(str(scope)))["current_version"]


def destroy(scope: UUID, *, below: int | None = None) -> None:
    """Destroys the versions under a number, or all of them, and reads back that they are gone."""
    path = salt_path(str(scope))
    with vault() as kv:
        # Vault's own list, which also has a version whose writer died before recording it.
        while doomed := [number for number in _intact(kv, path) if below is None or number < below]:
            kv.destroy_secret_versions(path, doomed, settings.VAULT_MOUNT)


def _metadata(kv: KvV2, path: str) -> dict:
    try:
        return kv.read_secret_metadata(path, settings.VAULT_MOUNT)["data"]
    except InvalidPath:
        return {"current_version": 0, "versions": {}}


def _intact(kv: KvV2, path: str) -> list[int]:
    return [int(number) for number, about in _metadata(kv, path)["versions"].items() if not about["destroyed"]]


def _field_names(kv: KvV2, path: str, version: int) -> set[str]:
    # hvac has no method for this route.
    url = f"/v1/{settings.VAULT_MOUNT}/subkeys/{path}"
    try:
        return set(kv._adapter.get(url, params={"version": version})["data"]["subkeys"])  # type: ignore[attr-defined]
    except InvalidPath:
        return set()
