"""Meets each request before LiteLLM's routes do.

When a tenant asks for a granted model, LiteLLM gets only the listed fields and headers, so none of its own
switches can be set by the caller. Every other request goes in as it came.
"""

import asyncio
import hmac
from collections.abc import Callable
from typing import Any

import orjson
from multidict import CIMultiDict

from tenancy_gateway import routes
from tenancy_gateway.litellm import asgi, bundle, fidelity
from tenancy_gateway.litellm import visit as visits
from tenancy_gateway.litellm.calls import TenantCall
from tenancy_gateway.litellm.listing import Listing
from tenancy_gateway.litellm.reply import Reply
from tenancy_gateway.litellm.visit import Visit
from tenancy_gateway.litellm.worker import Worker
from tenancy_gateway.refusal import Refusal, denied, unknown_key
from tenancy_gateway.rules import headers as header_rules
from tenancy_gateway.rules import parsing
from tenancy_gateway.snapshot import KeyConfig, Snapshot, key_digest

# LiteLLM serves each with and without the version.
_ROUTES = {
    (method, path): route
    for method, route in routes.ALLOWED
    if route not in routes.AUDIO
    for path in (route, route.removeprefix("/v1"))
}
_SHOWN_TO_LITELLM = ("host", "user-agent", "x-forwarded-for", "traceparent", "tracestate")


class Front:
    def __init__(self, app: asgi.App, worker: Worker, master_key: Callable[[], str | None]) -> None:
        self._app = app
        self._worker = worker
        self._master_key = master_key

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
        headers = CIMultiDict(asgi.decode_headers(scope["headers"]))
        if (scope["method"], path) == ("GET", bundle.STATUS_PATH):
            return await self._status(header_rules.api_key(headers), send)

        visit = Visit(_ROUTES.get((scope["method"], path), ""), headers)
        reply = Reply(visit, send)
        token = visits.current.set(visit)
        try:
            if (snapshot := self._worker.snapshot) and not snapshot.observe_only:
                self._worker.check_path(path)
            await self._serve(visit, scope, receive, reply)
        except Refusal as refusal:
            visit.refuse(refusal)
            await reply.refuse()
        except Exception:
            # Some of LiteLLM's routes let the hook's refusal escape.
            if not visit.refusal or reply.has_begun:
                reply.note_failure()
                raise
            await reply.refuse()
        finally:
            visits.current.reset(token)
            self._worker.door.void_passes(visit)
            reply.close()

    async def _serve(self, visit: Visit, scope: asgi.Scope, receive: asgi.Receive, reply: Reply) -> None:
        snapshot, api_key = self._worker.snapshot, _api_key(visit)
        if not visit.route or snapshot is None or snapshot.observe_only:
            return await self._app(scope, receive, reply.send)
        digest = key_digest(api_key)
        if digest not in snapshot.keys:
            if digest in snapshot.revoked:
                # LiteLLM's workers remember a deleted key for a minute.
                raise unknown_key()
            return await self._app(scope, receive, reply.send)

        if visit.route == routes.MODELS:
            call = self._authenticate(visit, digest)
            visit.reply_headers |= await call.admit()
            return await self._app(scope, receive, Listing(call, reply).send)
        return await self._serve_tenant(visit, snapshot, api_key, scope, receive, reply)

    async def _serve_tenant(
        self, visit: Visit, snapshot: Snapshot, api_key: str, scope: asgi.Scope, receive: asgi.Receive, reply: Reply
    ) -> None:
        digest = key_digest(api_key)
        try:
            raw, has_more = await asgi.read_body(receive, routes.MAX_BODY_BYTES)
        except ConnectionError:
            return None
        try:
            body = None if has_more else _for_our_pools(raw, snapshot, snapshot.keys[digest])
        except Refusal:
            # So that the refusal is logged, as the tenant's.
            self._authenticate(visit, digest)
            raise
        if body is None:
            visit.raw = b"" if has_more else raw
            return await self._app(scope, asgi.replay(raw, receive, has_more=has_more), reply.send)

        self._screen(visit, digest, body)
        visit.raw = orjson.dumps(body)
        fidelity.withhold(visit.route, body)
        raw = orjson.dumps(body)
        shown = {name: visit.headers[name] for name in _SHOWN_TO_LITELLM if name in visit.headers}
        shown |= {"authorization": f"Bearer {api_key}", "content-type": "application/json"}
        scope.update(headers=asgi.encode_headers(shown | {"content-length": str(len(raw))}), query_string=b"")
        leaving = asyncio.ensure_future(receive())
        leaving.add_done_callback(lambda _: reply.close())
        try:
            await self._app(scope, asgi.replay(raw, lambda: asyncio.shield(leaving)), reply.send)
        finally:
            leaving.cancel()

    def _authenticate(self, visit: Visit, digest: str) -> TenantCall:
        call = TenantCall(self._worker.replica, visit.route, visit.started)
        visit.add(call)
        call.authenticate_digest(digest)
        return call

    def _screen(self, visit: Visit, digest: str, body: dict[str, Any]) -> None:
        call = visit.waiting = self._authenticate(visit, digest)
        self._worker.check_open()
        cleaned, _ = call.screen(body)
        call.end_user = cleaned.end_user
        visit.digest, visit.model, visit.dropped = digest, body["model"], cleaned.dropped
        # The door asks the engine for all usage. LiteLLM must show the caller only what the caller asked for.
        if body.pop("stream_options", None) and cleaned.wants_usage:
            body["stream_options"] = {"include_usage": True}
        if cleaned.wants_running_usage:
            visit.dropped.append("stream_options.continuous_usage_stats")

    async def _status(self, api_key: str, send: asgi.Send) -> None:
        master_key, worker = self._master_key(), self._worker
        if not master_key or not hmac.compare_digest(key_digest(api_key), key_digest(master_key)):
            refusal = denied(401, "invalid_api_key", "This route takes LiteLLM's master key.")
            return await asgi.send_json(send, refusal.status, refusal.body(""), {})
        follower = worker.replica.follower
        status = {
            "gateway": worker.replica.gateway,
            "proxy": worker.proxy,
            "replica": worker.replica.name,
            "version": snapshot.version if (snapshot := follower.current()) else 0,
            "problem": worker.problem or follower.problem or follower.secrets.problem,
            "litellm_version": worker.litellm_version,
        }
        return await asgi.send_json(send, 200, orjson.dumps(status), {})


def _api_key(visit: Visit) -> str:
    # LiteLLM prefers a header of its own, which leaves Authorization for a provider's key.
    own = visit.headers.get("x-litellm-api-key", "")
    return own.removeprefix("Bearer ").strip() or header_rules.api_key(visit.headers)


def _for_our_pools(raw: bytes, snapshot: Snapshot, key: KeyConfig) -> dict[str, Any] | None:
    """The body, if it names a granted model. Any other may be for a provider, where our rules have no say."""
    tenant = snapshot.tenants.get(key.tenant)

    def is_ours(body: Any) -> bool:
        model = body.get("model")
        return bool(key.probe or (isinstance(model, str) and tenant and model in tenant.grants))

    try:
        body = parsing.parse(raw)
    except Refusal as refusal:
        # Breaking a limit must not be a way to hand LiteLLM an unscreened body for our pools.
        try:
            whole = orjson.loads(raw)
        except orjson.JSONDecodeError as error:
            # Nothing can tell which model one so deep is for.
            if "depth" in error.msg:
                raise refusal from None
            return None
        if isinstance(whole, dict) and is_ours(whole):
            raise
        return None
    return body if is_ours(body) else None
