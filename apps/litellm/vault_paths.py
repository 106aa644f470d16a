"""Where LiteLLM's master keys sit in Vault. It imports nothing, since the Vault policies are made without Django."""

MASTER_KEYS = "gateways"
MASTER_KEY_FIELD = "master_key"


def master_key_path(gateway: str) -> str:
    return f"{MASTER_KEYS}/{gateway}"
