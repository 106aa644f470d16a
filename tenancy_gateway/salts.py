"""Which salt a request carries, given its cache scope's secret."""

import hmac
import secrets

import orjson

from tenancy_gateway.snapshot import Derivation, KeyConfig


def salt_for(secret: str, derivation: Derivation, key: KeyConfig, end_user: str) -> str:
    if derivation is Derivation.NONE:
        return secret
    if derivation is Derivation.PER_KEY:
        return _derive(secret, "key", key.id)
    if end_user:
        # Tenants that share a scope each name their own users.
        return _derive(secret, "user", key.tenant, end_user)
    if key.probe:
        # A check has to be able to hit its own cache.
        return _derive(secret, "key", key.id)
    # Any fixed salt would put all unnamed users in one cache, so this request shares with nobody.
    return secrets.token_hex(32)


def _derive(secret: str, *labels: str) -> str:
    return hmac.digest(secret.encode(), orjson.dumps(labels), "sha256").hex()
