"""Loads the Tenancy Admin plug-in into LiteLLM. It belongs beside LiteLLM's config file."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def _load() -> Any:
    if sys.version_info < (3, 11):  # noqa: UP036
        raise RuntimeError("The Tenancy Admin plug-in needs Python 3.11 or later.")
    # Last, so that it hides none of LiteLLM's own packages.
    if (library := str(Path(__file__).resolve().with_name("tenancy_plugin_lib"))) not in sys.path:
        sys.path.append(library)
    if find_spec("msgspec"):
        return import_module("tenancy_gateway.litellm.hooks").plugin
    # Only while our modules import, or other packages would take the stand-in for the real one.
    sys.modules["msgspec"] = import_module("tenancy_gateway.litellm.structs")
    try:
        return import_module("tenancy_gateway.litellm.hooks").plugin
    finally:
        del sys.modules["msgspec"]


plugin = _load()
