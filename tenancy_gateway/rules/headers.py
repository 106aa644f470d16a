"""The list by which request headers pass, and the reply header that names what did not."""

from collections.abc import Mapping
from urllib.parse import quote

from tenancy_gateway.rules import fields
from tenancy_gateway.snapshot import PoolConfig

DROPPED = "X-Tenancy-Dropped"
PINNED_ENDPOINT = "X-Tenancy-Endpoint"

_PASSED = frozenset({"traceparent", "tracestate"})
# Meant for the gateway, or sent by every client and proxy. They never pass, and are not worth naming.
_CONSUMED = frozenset(
    """
    accept accept-encoding accept-language anthropic-version authorization connection content-encoding
    content-length content-type cookie expect forwarded host keep-alive te transfer-encoding upgrade
    user-agent via x-api-key x-real-ip
    """.split()  # noqa: SIM905
)
_CONSUMED_PREFIXES = ("x-forwarded-", "x-stainless-", "x-tenancy-", "sec-", "proxy-")
_MOST_NAMED = 20


def split(headers: Mapping[str, str], pool: PoolConfig) -> tuple[dict[str, str], list[str]]:
    """The headers that pass, and the names of those that were dropped."""
    extras = fields.extras(pool.extra_fields, shared=pool.shared)
    passed, dropped = {}, []
    for spelling in headers:
        name = spelling.lower()
        if name in _CONSUMED or name.startswith(_CONSUMED_PREFIXES):
            continue
        if (name in _PASSED or name in extras) and headers[spelling].isascii():
            passed[name] = headers[spelling]
        else:
            dropped.append(name)
    return passed, dropped


def name_dropped(names: list[str]) -> str:
    """The caller chose these names, so they are escaped and bounded before they go into a header."""
    shown = [quote(name[:64], safe="[]", errors="replace")[:96] for name in names[:_MOST_NAMED]]
    return ", ".join(shown if len(names) <= _MOST_NAMED else [*shown, "..."])


def api_key(headers: Mapping[str, str]) -> str:
    """The key from either SDK's header, or empty. `headers` must ignore case."""
    scheme, _, token = headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else headers.get("X-Api-Key", "")
