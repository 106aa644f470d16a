"""A LiteLLM's master key, in Vault. The portal reads it too, since only the web request holds a new key's text."""

from django.conf import settings
from django.views.decorators.debug import sensitive_variables
from hvac.exceptions import InvalidPath

from apps.common.errors import Unavailable
from apps.common.vault import vault
from apps.litellm.models import LiteLLM
from apps.litellm.vault_paths import MASTER_KEY_FIELD, master_key_path


@sensitive_variables()
def write(gateway: str, master_key: str) -> int:
    with vault() as kv:
        reply = kv.create_or_update_secret(
            master_key_path(gateway), {MASTER_KEY_FIELD: master_key}, mount_point=settings.VAULT_MOUNT
        )
    return reply["data"]["version"]


@sensitive_variables()
def read(gateway: LiteLLM) -> str:
    with vault() as kv:
        try:
            reply = kv.read_secret_version(
                master_key_path(gateway.name),
                gateway.master_key_version,
                mount_point=settings.VAULT_MOUNT,
                raise_on_deleted_version=True,
            )
        except InvalidPath:
            raise Unavailable("Vault lacks its master key. Enter it under “Proxies and master key”.") from None
    return reply["data"]["data"][MASTER_KEY_FIELD]


def destroy(gateway: str, *, up_to: int) -> None:
    with vault() as kv:
        kv.destroy_secret_versions(master_key_path(gateway), list(range(1, up_to + 1)), settings.VAULT_MOUNT)
