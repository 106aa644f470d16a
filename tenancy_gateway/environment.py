"""Reads a gateway's settings from the environment and the command line."""

import os
from argparse import ArgumentTypeError
from contextlib import suppress
from pathlib import Path

# Reads a `TENANCY_*` setting from the environment, or from the file that its `_FILE` twin names.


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


# Types for argparse, so that a wrong number is a wrong call and not a traceback later.


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number of 1 or more, got {text!r}")
    return int(text)


def port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError(f"expected a port from 0 to 65535, got {text!r}")
    return int(text)


def seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= 86400:
            return float(text)
    raise ArgumentTypeError("give a number of seconds, above 0 and at most 86400")
