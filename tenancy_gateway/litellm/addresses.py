"""Tells whether an address that LiteLLM is about to call belongs to one of our pools."""

from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from tenancy_gateway.snapshot import Snapshot

_THIS_HOST = ("localhost", "0.0.0.0", "::1")
# The providers through which LiteLLM is pointed at a vLLM server.
_SELF_HOSTED = ("hosted_vllm", "vllm", "openai", "openai_like", "custom_openai", "text-completion-openai")


def self_hosting_provider(options: dict[str, Any]) -> str:
    """The provider of an attempt with these options, or empty if it cannot be vLLM."""
    prefix, slash, _ = str(options.get("model", "")).partition("/")
    provider = options.get("custom_llm_provider") or (prefix if slash else "openai")
    return provider if provider in _SELF_HOSTED else ""


def pool_at(snapshot: Snapshot, address: object, *, or_below: bool = False) -> str | None:
    """With `or_below`, also a pool that a longer path would reach."""
    if not isinstance(address, str) or not (place := _place(address)):
        return None
    for name, pool in snapshot.pools.items():
        for endpoint in filter(None, map(_place, pool.endpoints)):
            if place.startswith(endpoint) or (or_below and endpoint.startswith(place)):
                return name
    return None


@lru_cache(maxsize=4096)
def _place(address: str) -> str:
    """Host, port and path in one spelling. The path counts, since one ingress may front many engines."""
    try:
        url = urlsplit(address.strip())
        host, port = (url.hostname or "").rstrip("."), url.port or (443 if url.scheme == "https" else 80)
    except ValueError:
        return ""
    path = url.path.rstrip("/").removesuffix("/v1")
    return host and f"{'127.0.0.1' if host in _THIS_HOST else host}:{port}{path}/"
