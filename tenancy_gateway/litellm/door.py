"""The loopback server that LiteLLM calls in place of an engine. From here on it is the built-in gateway."""

import asyncio
import logging
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, cast

from aiohttp import web

from tenancy_gateway import routes
from tenancy_gateway.litellm import bundle, fidelity
from tenancy_gateway.litellm.calls import TenantCall, UnadoptedCall
from tenancy_gateway.litellm.exposure import Exposure
from tenancy_gateway.litellm.visit import Visit
from tenancy_gateway.refusal import denied
from tenancy_gateway.replica import Replica
from tenancy_gateway.rules import parsing
from tenancy_gateway.server import bodies
from tenancy_gateway.server.engines import Engines
from tenancy_gateway.server.proxy import Proxy

PASS_HEADER = "X-Tenancy-Pass"
_PATHS = {path: path for path in (*bundle.SALTED, routes.RERANK)} | {"/rerank": routes.RERANK}
# aiohttp logs a malformed request by quoting it.
_SILENT = logging.getLogger(f"{__name__}.server")
_SILENT.disabled = True


class Door(Proxy):
    def __init__(self, replica: Replica, exposure: Exposure) -> None:
        super().__init__(replica, Engines(replica.admissions))
        self._exposure = exposure
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/v1"
        self._passes: dict[str, tuple[Visit, TenantCall]] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        server = web.Server(
            self.handle,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=_SILENT,
            # Longer than LiteLLM keeps an idle connection, so that it is always the one to close it.
            keepalive_timeout=3600,
        )
        runner = web.ServerRunner(server, shutdown_timeout=1)
        await runner.setup()
        await web.SockSite(runner, self._listener, backlog=2048).start()
        try:
            yield
        finally:
            await runner.cleanup()
            await self._engines.close()

    def issue_pass(self, visit: Visit, call: TenantCall) -> str:
        """It opens the door once, during the visit. So one that ends up in a log is worth nothing."""
        token = secrets.token_hex(16)
        self._passes[token] = visit, call
        visit.passes.append(token)
        return token

    def void_passes(self, visit: Visit) -> None:
        for token in visit.passes:
            self._passes.pop(token, None)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        visit, call = self._passes.pop(request.headers.get(PASS_HEADER, ""), (None, None))
        if visit is None or call is None or visit.is_over:
            return _refused()
        call.reached_door = True
        task = cast(asyncio.Task[Any], asyncio.current_task())
        visit.door_tasks.add(task)
        try:
            serving = self._let_through(request, visit, call)
            response = await self._answer(serving, call, "", visit.reply_headers)
        finally:
            visit.door_tasks.discard(task)
        return _refused() if call.refusal and not response.prepared else response

    async def _let_through(self, request: web.BaseRequest, visit: Visit, call: TenantCall) -> web.StreamResponse:
        if request.method != "POST" or request.path not in _PATHS:
            raise denied(403, "route_closed", "This route is closed for this model.")
        call.route = _PATHS[request.path]
        body, size = await bodies.read(request, call.route)
        if visit.raw:
            fidelity.restore(visit.route, parsing.parse(visit.raw), call.route, body)
        # The rules again, since LiteLLM and its other callbacks may have added anything.
        forward = call.prepare(body, max(size, len(visit.raw)))
        is_exposed = forward.pool.unguarded or not self._exposure.found.keys().isdisjoint(forward.pool.endpoints)
        # Teams that are not adopted were promised no isolation, and are served while the engines' keys are changed.
        if is_exposed and not isinstance(call, UnadoptedCall):
            message = "This model's pool is closed until its engines need a key that LiteLLM lacks. Tell an operator."
            raise denied(403, "route_closed", message)
        if visit.model:
            forward.cleaned.dropped = visit.dropped
        return await self._forward(request, call, forward, visit.headers, visit.reply_headers)


def _refused() -> web.Response:
    """The front tells the caller why. Any other status would make LiteLLM retry, or rest the deployment for all."""
    error = {"message": "Refused by the Tenancy Admin plug-in.", "type": "invalid_request_error"}
    return web.json_response({"error": error}, status=400)
