"""Passes an engine's answer to the caller, and has the record written before its last byte."""

import asyncio
from contextlib import suppress

import aiohttp
import orjson
from aiohttp import web

from tenancy_gateway import routes, tokens
from tenancy_gateway.call import Call, Forward
from tenancy_gateway.record import Outcome
from tenancy_gateway.redaction import drop_private_fields
from tenancy_gateway.refusal import Refusal, engine_error, unrecorded
from tenancy_gateway.streams import EventStream

# nginx would otherwise hold chunks back.
_STREAM_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}


async def whole(call: Call, forward: Forward, answer: aiohttp.ClientResponse, headers: dict[str, str]) -> web.Response:
    try:
        data = await answer.read()
    except aiohttp.ClientError:
        raise _broke_off() from None
    if answer.status != 200:
        raise forward.scrubber.refusal(answer.status, data)
    try:
        document = orjson.loads(data)
    except orjson.JSONDecodeError:
        document = None

    if isinstance(document, dict):
        if document.get("error"):
            raise forward.scrubber.refusal(500, data)
        drop_private_fields(document)
        if call.route in routes.AUDIO:
            used = tokens.of_recording(call.route, document, call.estimate)
        else:
            used = tokens.read(call.route, document.get("usage"))
        try:
            data, headers["Content-Type"] = orjson.dumps(document), "application/json"
        except orjson.JSONEncodeError:
            raise engine_error("engine_error", "The engine's answer was nested too deeply to pass on.") from None
    elif call.route in routes.AUDIO:
        # Plain text or subtitles.
        used = tokens.of_recording(call.route, {"text": data.decode(errors="replace")}, call.estimate)
        headers["Content-Type"] = "text/plain; charset=utf-8"
    else:
        raise engine_error("engine_error", "The engine's answer was not a JSON object. Tell an operator.")
    if not call.finish(200, Outcome.OK, used):
        raise unrecorded()
    return web.Response(body=forward.scrubber.scrub(data), headers=headers)


async def stream(
    request: web.BaseRequest,
    call: Call,
    events: EventStream,
    answer: aiohttp.ClientResponse,
    headers: dict[str, str],
) -> web.StreamResponse:
    response = web.StreamResponse(headers=headers | _STREAM_HEADERS)
    try:
        await response.prepare(request)
        try:
            with call.watched():
                last = await _pass_events(call, events, answer, response)
        except Refusal as refusal:
            answer.close()
            call.refusal = refusal
            call.finish(200, Outcome.CUT_OFF, events.tokens(call.estimate), refusal.code)
            last = events.error_event(refusal)
        else:
            call.refusal = events.error
            outcome, cause = (Outcome.ENGINE_ERROR, events.error.code) if events.error else (Outcome.OK, "")
            if not call.finish(200, outcome, events.tokens(call.estimate), cause):
                call.refusal = unrecorded()
                last = events.error_event(call.refusal)
        await response.write_eof(last)
    except ConnectionError:
        pass
    finally:
        # Still unwritten only if the caller left, which also cancels this task.
        if not call.finished:
            call.finish(200, Outcome.CUT_OFF, events.tokens(call.estimate), "client_left")
    await _drain(answer)
    return response


async def _pass_events(
    call: Call, events: EventStream, answer: aiohttp.ClientResponse, response: web.StreamResponse
) -> bytes:
    """Sends all but the last event's chunk, which it returns."""
    while True:
        try:
            chunk = await answer.content.readany()
        except aiohttp.ClientError:
            chunk = b""
        if not chunk:
            raise _broke_off()
        data = events.feed(chunk)
        if events.outputs:
            call.mark_first_token()
        if events.ended:
            return data
        if data:
            await response.write(data)


async def _drain(answer: aiohttp.ClientResponse) -> None:
    """Waits a moment for the end of a finished stream, without which its connection cannot be used again."""
    if not answer.closed and not answer.content.is_eof():
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(0.05):
                await answer.content.wait_eof()


def _broke_off() -> Refusal:
    return engine_error("engine_broke_off", "The engine stopped before its answer was complete. Try again.")
