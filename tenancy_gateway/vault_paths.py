"""Where secrets sit in Vault's key-value mount."""

SALTS = "salts"
SALT_FIELD = "salt"
ENGINE_KEYS = "engines"
ENGINE_KEY_FIELD = "api_key"


def salt_path(scope: str) -> str:
    return f"{SALTS}/{scope}"


def engine_key_path(pool: str) -> str:
    return f"{ENGINE_KEYS}/{pool}"
