"""JSON and server-sent events, written as compactly as vLLM writes them."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from aiohttp import web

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
