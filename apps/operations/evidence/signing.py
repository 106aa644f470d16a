"""Signs a pack's manifest with a key that never leaves Vault."""

import base64
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from django.conf import settings
from hvac.api.secrets_engines import Transit

from apps.common.vault import vault
from tenancy_probe.evidence.manifest import SIGNING_KEY, signing_mount


@dataclass(frozen=True)
class Signed:
    signature: bytes
    # As PEM. It is that of the key's version which signed, so a rotation in Vault leaves older packs checkable.
    public_key: str


def sign(content: bytes) -> Signed:
    mount = signing_mount(settings.VAULT_MOUNT)
    with vault() as kv:
        transit = Transit(kv._adapter)  # type: ignore[attr-defined]
        made = transit.sign_data(SIGNING_KEY, base64.b64encode(content).decode(), mount_point=mount)["data"]
        key = transit.read_key(SIGNING_KEY, mount)["data"]["keys"][str(made["key_version"])]
    public_key = Ed25519PublicKey.from_public_bytes(base64.b64decode(key["public_key"]))
    return Signed(
        base64.b64decode(made["signature"].rpartition(":")[2]),
        public_key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode(),
    )
