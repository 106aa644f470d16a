"""Reads a `TENANCY_*` setting from the environment, or from the file that its `_FILE` twin names."""

import os
from pathlib import Path

PREFIX = "TENANCY_"


class SettingError(Exception):
    """A setting is missing or wrong. The message says what to do."""


def read(name: str) -> str | None:
    variable = PREFIX + name.upper()
    if path := os.environ.get(f"{variable}_FILE"):
        try:
            return Path(path).read_text(encoding="utf-8").strip()
        except OSError as error:
            raise SettingError(f"{variable}_FILE names {path}, which cannot be read: {error}") from error
        except UnicodeDecodeError:
            raise SettingError(f"{variable}_FILE names {path}, which must hold UTF-8 text.") from None
    return os.environ.get(variable) or None


def require(name: str) -> str:
    if value := read(name):
        return value
    variable = PREFIX + name.upper()
    raise SettingError(f"Set {variable}, or {variable}_FILE to a file that holds it.")


def flag(name: str) -> bool:
    value = (read(name) or "false").lower()
    if value not in ("true", "false", "1", "0"):
        raise SettingError(f"{PREFIX}{name.upper()} must be true or false.")
    return value in ("true", "1")
