import hmac

from aiohttp import web
from aiohttp.typedefs import Handler

from tenancy_probe.engine.core import ENGINE, balanced
from tenancy_probe.engine.options import Options
from tenancy_probe.engine.routes import completions, messages, pooling, responses, server
from tenancy_probe.engine.wire import EngineRefusal, reply

GUARDED_PREFIXES = ("/v1", "/v2", "/inference", "/cohere")
MAX_BODY_BYTES = 64 * 1024 * 1024


def make_app(options: Options) -> web.Application:
    replicas = balanced(options)

    @web.middleware
    async def balance(request: web.Request, handler: Handler) -> web.StreamResponse:
        request[ENGINE] = next(replicas)
        return await handler(request)

    app = web.Application(middlewares=[balance, require_key, shape_errors], client_max_size=MAX_BODY_BYTES)
    app.add_routes([*server.routes, *pooling.routes])
    if options.generates:
        app.add_routes([*completions.routes, *responses.routes, *messages.routes])
    if options.development_mode:
        app.add_routes(server.development_routes)
    return app


@web.middleware
async def require_key(request: web.Request, handler: Handler) -> web.StreamResponse:
    key = request[ENGINE].options.api_key
    if key and request.path.startswith(GUARDED_PREFIXES):
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(errors="replace"), key.encode()):
            return reply({"error": "Unauthorized"}, 401)
    return await handler(request)


@web.middleware
async def shape_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except EngineRefusal as refusal:
        return reply(refusal.body, refusal.status)
    except web.HTTPClientError as error:
        return reply({"detail": error.reason}, error.status)
