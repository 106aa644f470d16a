"""Cache scopes and the versions of their salts. The salts themselves are in Vault."""
