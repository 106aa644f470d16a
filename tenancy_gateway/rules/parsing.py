"""Reads a JSON body within the limits of size and nesting.

The engine gets a fresh encoding of what is read here, never the caller's bytes, so repeated keys and escapes
cannot mean one thing to us and another to it.
"""

from typing import Any

import orjson

from tenancy_gateway.refusal import Refusal, bad_request
from tenancy_gateway.routes import MAX_BODY_BYTES

MAX_DEPTH = 64
# A prompt of a million token ids has half as many. Without it, a body of tiny values would take gigabytes.
MAX_VALUES = 2_000_000


def too_large() -> Refusal:
    message = f"The request body is larger than the limit of {MAX_BODY_BYTES // 2**20} MiB."
    return bad_request("body_too_large", message, status=413)


def parse(raw: bytes) -> dict[str, Any]:
    brackets = raw.count(b"{") + raw.count(b"[")
    if len(raw) > MAX_VALUES and brackets + raw.count(b",") > MAX_VALUES:
        message = f"The request body has more than {MAX_VALUES:,} commas and opening brackets."
        raise bad_request("body_too_large", message, status=413)
    try:
        body = orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg:
            raise _too_deep() from None
        raise bad_request("invalid_json", f"The request body is not valid JSON: {error}.") from None
    if not isinstance(body, dict):
        raise bad_request("invalid_json", "The request body must be a JSON object.")
    if brackets > MAX_DEPTH and _is_too_deep(body):
        raise _too_deep()
    return body


def _is_too_deep(body: dict[str, Any]) -> bool:
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
    return bool(level)


def _too_deep() -> Refusal:
    return bad_request("body_too_deep", f"The request body is nested more than {MAX_DEPTH} levels deep.")
