"""Secrets that are shown once and stored as digests."""

import hashlib
import secrets


def new_secret(prefix: str = "") -> str:
    return prefix + secrets.token_urlsafe(32)


def digest(secret: str) -> str:
    # They are 256 random bits, so a fast hash is enough.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
