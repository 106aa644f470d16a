"""Tells whether an address that LiteLLM is about to call belongs to one of our pools."""

from functools import lru_cache
from urllib.parse import urlsplit

from tenancy_gateway.snapshot import Snapshot

_THIS_HOST = ("localhost", "0.0.0.0", "::1")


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
