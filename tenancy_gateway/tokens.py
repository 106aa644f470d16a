"""Token counts, read from the `usage` of any route."""

import math
from typing import Any

from msgspec import Struct

from tenancy_gateway import routes

# Near enough for English text and code. It stands in only until the engine has counted.
BYTES_PER_TOKEN = 4
# What Whisper's encoder makes of audio. It stands in where a reply gives only the recording's length.
TOKENS_PER_AUDIO_SECOND = 50


class Tokens(Struct, frozen=True):
    """None is unknown, which is not zero. Input includes the cached tokens."""

    input: int | None = None
    cached: int | None = None
    output: int | None = None
    estimated: bool = False


UNKNOWN = Tokens()
NONE_USED = Tokens(0, 0, 0)


def read(path: str, usage: Any) -> Tokens:
    if not isinstance(usage, dict):
        return UNKNOWN
    if path == routes.MESSAGES:
        # Anthropic's input leaves out what was read from the cache or written to it.
        fresh, cached = _count(usage, "input_tokens"), _count(usage, "cache_read_input_tokens")
        written = _count(usage, "cache_creation_input_tokens")
        total = None if fresh is None else storable(fresh + (cached or 0) + (written or 0))
        return Tokens(total, cached, _count(usage, "output_tokens"))
    if path == routes.RESPONSES:
        cached = _count(usage.get("input_tokens_details"), "cached_tokens")
        return Tokens(_count(usage, "input_tokens"), cached, _count(usage, "output_tokens"))
    if path in routes.AUDIO and _count(usage, "prompt_tokens") is None:
        seconds = usage.get("seconds")
        if isinstance(seconds, int | float) and 0 <= seconds < 10**6:
            return Tokens(math.ceil(seconds * TOKENS_PER_AUDIO_SECOND), estimated=True)
    cached = _count(usage.get("prompt_tokens_details"), "cached_tokens")
    output = 0 if path in (routes.EMBEDDINGS, routes.RERANK) else _count(usage, "completion_tokens")
    return Tokens(_count(usage, "prompt_tokens"), cached, output)


def storable(count: int) -> int | None:
    """A record with any other count would be rejected, and its request would go uncounted."""
    return count if 0 <= count < 2**31 else None


def _count(usage: Any, name: str) -> int | None:
    value = usage.get(name) if isinstance(usage, dict) else None
    return storable(value) if type(value) is int else None
