"""Requests, replies and errors, as vLLM reads and writes them."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web

from tenancy_probe.engine.options import Options


class EngineRefusal(Exception):
    """A request that vLLM would answer with its `error` object."""

    def __init__(self, message: str, *, param: str | None, kind: str = "BadRequestError", status: int = 400) -> None:
        super().__init__(message)
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": status}}


class SchemaRefusal(EngineRefusal):
    """The body does not fit the route's schema. Every route reports this in the same shape."""

    def __init__(self, field: str, problem: str, message: str, *, shown_input: Any) -> None:
        location = f"body.{field}" if field else "body"
        detail = {"type": problem, "loc": location, "msg": message, "input": shown_input}
        super().__init__(f"1 validation error:\n  {detail}", param=location, kind="Bad Request")


def bad_parameter(param: str, message: str) -> EngineRefusal:
    return EngineRefusal(f"{message} (parameter={param})", param=param)


# Replies


Json = dict[str, Any]
Events = AsyncGenerator[Json, None]


def nulls(*names: str) -> Json:
    return dict.fromkeys(names)


def reply(document: Json, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(document), status=status, content_type="application/json")


async def stream(request: web.Request, events: Events, *, named: bool) -> web.StreamResponse:
    """Send events that are named by their type, or else bare ones that end in [DONE]."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream; charset=utf-8"})
    with suppress(ConnectionError):
        # Before prefill, so that a client which times the headers is as wrong here as on vLLM.
        await response.prepare(request)
        async with aclosing(events):
            async for event in events:
                name = f"event: {event['type']}\n".encode() if named else b""
                await response.write(name + b"data: " + msgspec.json.encode(event) + b"\n\n")
        await response.write_eof(b"" if named else b"data: [DONE]\n\n")
    return response


# Reading and validating request bodies.


Positive = Annotated[int, msgspec.Meta(ge=1)]
MAX_SALT_LENGTH = 128


class Body(msgspec.Struct, kw_only=True):
    """Unknown fields are accepted and ignored, as in vLLM."""

    model: str | None = None
    cache_salt: Any = None


BodyT = TypeVar("BodyT", bound=Body)


async def read_body(request: web.Request, shape: type[BodyT], options: Options) -> BodyT:
    try:
        document = msgspec.json.decode(await request.read())
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise SchemaRefusal("", "json_invalid", "JSON decode error", shown_input={}) from None
    try:
        body = msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        shown = document if options.echoes_invalid_requests else f"<{type(document).__name__}>"
        if missing := re.fullmatch(r"Object missing required field `(\w+)`", str(error)):
            raise SchemaRefusal(missing[1], "missing", "Field required", shown_input=shown) from None
        message, _, path = str(error).partition(" - at `$.")
        raise SchemaRefusal(path.rstrip("`"), "value_error", message, shown_input=shown) from None
    _check_salt(body.cache_salt)
    return body


def _check_salt(salt: object) -> None:
    if salt is None:
        return
    if not isinstance(salt, str) or not salt:
        raise bad_parameter("cache_salt", "Parameter 'cache_salt' must be a non-empty string if provided.")
    if len(salt) > MAX_SALT_LENGTH or set(salt) & set("@/\\\0"):
        raise bad_parameter(
            "cache_salt",
            f"Parameter 'cache_salt' must be at most {MAX_SALT_LENGTH} characters "
            r"and must not contain '@', '/', '\\', or NUL.",
        )
