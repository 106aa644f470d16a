"""What the plug-in knows of one HTTP request to LiteLLM. None of it is kept where a caller can write."""

import asyncio
import time
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from tenancy_gateway.litellm.calls import TenantCall
from tenancy_gateway.refusal import Refusal


class Visit:
    def __init__(self, route: str, headers: Mapping[str, str]) -> None:
        self.started = time.perf_counter()
        # One of our routes, or empty.
        self.route = route
        self.headers = headers
        self.reply_headers: dict[str, str] = {}
        # Who LiteLLM found the caller to be.
        self.digest = ""
        self.team = ""
        # Set if a tenant asked for a granted model by name, in which case the front has screened the request.
        self.model = ""
        self.dropped: list[str] = []
        # A tenant's request before LiteLLM had it, by whatever name it asks for its model.
        self.raw = b""
        # The front's call, until it goes to the door.
        self.waiting: TenantCall | None = None
        self.calls: list[TenantCall] = []
        self.door_tasks: set[asyncio.Task[Any]] = set()
        self.passes: list[str] = []
        self.is_over = False
        self._refusal: Refusal | None = None

    @property
    def refusal(self) -> Refusal | None:
        """Once there is one, LiteLLM may neither retry nor fall back, and the caller gets it in our words."""
        return self._refusal or next((call.refusal for call in self.calls if call.refusal), None)

    def add(self, call: TenantCall) -> None:
        self.calls.append(call)
        self.reply_headers["X-Request-Id"] = str(call.id)

    def refuse(self, refusal: Refusal) -> None:
        self._refusal = self.refusal or refusal

    def end(self) -> None:
        """Hangs up on the engine, which LiteLLM does not always do when its caller leaves."""
        self.is_over = True
        for task in self.door_tasks:
            task.cancel()
        for call in self.calls:
            call.release()


current: ContextVar[Visit | None] = ContextVar("tenancy_visit", default=None)
