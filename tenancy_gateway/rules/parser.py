"""Reads a JSON body within the limits of size and nesting.

The engine gets a fresh encoding of what is read here, never the caller's bytes, so repeated keys and escapes
cannot mean one thing to us and another to it.
"""

from typing import Any

import orjson

from tenancy_gateway.refusal import Refusal, bad_request
from tenancy_gateway.routes import MAX_BODY_BYTES

MAX_DEPTH = 64
MAX_FIELDS = 256
# Nobody else is served while a body is read, and these bound that time. A million token ids fit twice over.
MAX_VALUES = 2_000_000
MAX_CONTAINERS = 100_000
MAX_STRINGS = 250_000


def too_large() -> Refusal:
    message = f"The request body is larger than the limit of {MAX_BODY_BYTES // 2**20} MiB."
    return bad_request("body_too_large", message, status=413)


def parse(raw: bytes) -> dict[str, Any]:
    may_be_deep = len(raw) <= MAX_CONTAINERS or _check_counts(raw) > MAX_DEPTH
    try:
        body = orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg:
            raise _too_deep() from None
        raise bad_request("invalid_json", f"The request body is not valid JSON: {error}.") from None
    if not isinstance(body, dict):
        raise bad_request("invalid_json", "The request body must be a JSON object.")
    if len(body) > MAX_FIELDS:
        raise _too_many(MAX_FIELDS, "fields at its top level")
    if may_be_deep and _is_too_deep(body):
        raise _too_deep()
    return body


def _check_counts(raw: bytes) -> int:
    """Refuses, without parsing it, a body of too many parts. Returns at least its number of objects and arrays."""
    brackets = raw.count(b"{") + raw.count(b"[")
    if brackets <= MAX_CONTAINERS and raw.count(b'"') <= 2 * MAX_STRINGS and raw.count(b",") <= MAX_VALUES:
        return brackets
    # A long prompt of code has as many marks inside its strings, where they cost nothing.
    plain = raw.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    if plain.count(b'"') > 2 * MAX_STRINGS:
        raise _too_many(MAX_STRINGS, "strings and names")
    structure = b"".join(plain.split(b'"')[::2])
    brackets = structure.count(b"{") + structure.count(b"[")
    if brackets > MAX_CONTAINERS:
        raise _too_many(MAX_CONTAINERS, "objects and arrays")
    if structure.count(b",") > MAX_VALUES:
        raise _too_many(MAX_VALUES, "values")
    return brackets


def _is_too_deep(body: dict[str, Any]) -> bool:
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


def _too_many(limit: int, things: str) -> Refusal:
    return bad_request("body_too_large", f"The request body has more than {limit:,} {things}.", status=413)


def _too_deep() -> Refusal:
    return bad_request("body_too_deep", f"The request body is nested more than {MAX_DEPTH} levels deep.")
