"""An engine's own API key, in Vault. The portal can write it, and only workers and gateways can read it."""

from django.conf import settings
from django.views.decorators.debug import sensitive_variables

from apps.catalog.models import Pool
from apps.common.vault import vault
from tenancy_gateway.vault_paths import ENGINE_KEY_FIELD, engine_key_path


@sensitive_variables()
def write(pool_slug: str, api_key: str) -> int:
    with vault() as kv:
        reply = kv.create_or_update_secret(
            engine_key_path(pool_slug), {ENGINE_KEY_FIELD: api_key}, mount_point=settings.VAULT_MOUNT
        )
    return reply["data"]["version"]


@sensitive_variables()
def read(pool: Pool) -> str | None:
    if pool.engine_key_version is None:
        return None
    with vault() as kv:
        reply = kv.read_secret_version(
            engine_key_path(pool.slug),
            pool.engine_key_version,
            mount_point=settings.VAULT_MOUNT,
            raise_on_deleted_version=True,
        )
    return reply["data"]["data"][ENGINE_KEY_FIELD]
