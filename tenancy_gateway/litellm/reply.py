"""Watches LiteLLM's reply on its way out: it times the first token, and puts our refusals back in our words."""

import asyncio

from tenancy_gateway import tokens
from tenancy_gateway.litellm import asgi
from tenancy_gateway.litellm.visit import Visit
from tenancy_gateway.record import Outcome
from tenancy_gateway.refusal import Refusal, unrecorded
from tenancy_gateway.rules.body import Cleaned
from tenancy_gateway.scrubbing import Scrubber
from tenancy_gateway.server.proxy import CLIENT_LEFT
from tenancy_gateway.snapshot import PoolConfig
from tenancy_gateway.streams import EventStream

# LiteLLM may end a stream on the engine's last token, a moment before the door has read the end.
LAST_EVENT_SECONDS = 2
# The door's address, and LiteLLM's copies of the door's headers.
_HIDDEN = ("x-litellm-model-api-base", "llm_provider-")
_NOTHING_TO_HIDE = Scrubber("", "", PoolConfig((), shared=False, engine_version=""), "")


class Reply:
    def __init__(self, visit: Visit, send: asgi.Send) -> None:
        self._visit = visit
        self._send = send
        self._events: EventStream | None = None
        self._is_replaced = False
        self.has_begun = False

    async def send(self, message: asgi.Message) -> None:
        visit = self._visit
        if self._is_replaced:
            return
        self.has_begun = True
        if not visit.calls and not visit.refusal:
            await self._send(message)
        elif message["type"] == "http.response.start":
            await self._begin(message)
        elif self._events:
            await self._stream(message, self._events)
        else:
            # The reply may have begun before LiteLLM fell back on one of our pools.
            for call in visit.calls:
                call.release()
            await self._send(message)

    async def refuse(self) -> None:
        visit = self._visit
        if refusal := visit.refusal:
            self._is_replaced = self.has_begun = True
            self._finish(refusal.status, refusal.outcome, refusal.code)
            headers = visit.reply_headers | refusal.headers
            await asgi.send_json(self._send, refusal.status, refusal.body(visit.route), headers)

    def note_failure(self) -> None:
        self._visit.end()
        self._finish(500, Outcome.UNAVAILABLE, "litellm_failed")

    def close(self) -> None:
        self._visit.end()
        self._finish(CLIENT_LEFT, Outcome.CUT_OFF, "client_left")

    async def _begin(self, message: asgi.Message) -> None:
        visit, status = self._visit, message["status"]
        headers = asgi.decode_headers(message.get("headers", ()))
        is_stream = any(name.lower() == "content-type" and "event-stream" in value for name, value in headers)
        if status == 200 and is_stream:
            self._events = EventStream(visit.route, Cleaned({}, []), _NOTHING_TO_HIDE)
        else:
            if not all([call.release() for call in visit.calls]):  # noqa: C419
                visit.refuse(unrecorded())
            if visit.refusal:
                return await self.refuse()
            self._finish_as_litellm_did(status)
        ours = {name.lower(): value for name, value in visit.reply_headers.items() if name != "Content-Type"}
        theirs = {name: value for name, value in headers if name not in ours and not name.startswith(_HIDDEN)}
        return await self._send({**message, "headers": asgi.encode_headers(theirs | ours)})

    async def _stream(self, message: asgi.Message, events: EventStream) -> None:
        visit = self._visit
        had_output, had_ended = events.outputs, events.ended
        events.feed(message.get("body", b""))
        written = [call.token_left() for call in visit.calls] if events.outputs and not had_output else []
        if not had_ended and (events.ended or not message.get("more_body")):
            if visit.door_tasks and not visit.refusal:
                await asyncio.wait(visit.door_tasks, timeout=LAST_EVENT_SECONDS)
            written += [call.release() for call in visit.calls]
            if not visit.refusal:
                self._finish_as_litellm_did(200)
        if not all(written):
            visit.refuse(unrecorded())
        if (refusal := visit.refusal) and not had_ended:
            # LiteLLM would reword the door's error event, or end the stream as if it were whole.
            await self._break_off(events, refusal)
        else:
            await self._send(message)

    async def _break_off(self, events: EventStream, refusal: Refusal) -> None:
        self._is_replaced = True
        for call in self._visit.calls:
            call.release()
        self._finish(200, refusal.outcome, refusal.code)
        await self._send({"type": "http.response.body", "body": events.error_event(refusal)})

    def _finish_as_litellm_did(self, status: int) -> None:
        if status < 400:
            self._finish(status, Outcome.OK, "")
        elif status == 429:
            self._finish(status, Outcome.THROTTLED, "litellm_refused")
        elif status < 500:
            self._finish(status, Outcome.DENIED if status in (401, 403) else Outcome.BAD_REQUEST, "litellm_refused")
        else:
            self._finish(status, Outcome.UNAVAILABLE, "litellm_failed")

    def _finish(self, status: int, outcome: Outcome, cause: str) -> None:
        """Records the calls that never reached the door. It records the others itself."""
        for call in self._visit.calls:
            if not call.reached_door:
                call.finish(status, outcome, tokens.NONE_USED, cause)
