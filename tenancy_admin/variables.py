"""Catches a misspelt setting, which would otherwise leave its default in force without a word."""

import os
import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from tenancy_gateway.environment import PREFIX, SettingError

# Read by `up`, docker-compose, the LiteLLM plug-in or a single command, and not part of `Config`.
OTHERS = (
    "cache_dir",
    "data_dir",
    "demo_engine_key",
    "demo_shared_key",
    "gateway",
    "gateway_port",
    "listen",
    "litellm_master_key",
    "log_dir",
    "port",
    "probe_token",
    "tls_certificate",
    "tls_key",
)
# Kubernetes sets these for every service whose name starts with "tenancy".
_SERVICE_LINK = re.compile(r"_SERVICE_(HOST|PORT)|_PORT$|_PORT_\d")


def refuse_unknown(settings: Collection[str], *, stored: Iterable[str] = ()) -> None:
    known = [PREFIX + name.upper() for name in (*settings, *OTHERS)]
    for variable in os.environ:
        if not variable.startswith(PREFIX) or _SERVICE_LINK.search(variable):
            continue
        if variable.removesuffix("_FILE") not in known:
            raise SettingError(f"{variable} is not a setting. {_hint(variable, known)}")
        if variable.endswith("_FILE") and os.environ[variable] and os.environ.get(variable.removesuffix("_FILE")):
            raise SettingError(f"{variable} and {variable.removesuffix('_FILE')} are both set. Keep one.")
    for name in stored:
        if name not in settings:
            raise SettingError(f"settings.json has {name!r}, which is not a setting. {_hint(name, settings)}")


def _hint(name: str, known: Collection[str]) -> str:
    close = get_close_matches(name, known, n=1, cutoff=0.75)
    return f"Did you mean {close[0]}?" if close else "Remove it, or find its name in docs/settings.md."
