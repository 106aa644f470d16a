"""Small servers that misbehave on purpose."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from tenancy_probe.cache import Caller
from tests.probe.calls import post


@dataclass
class Request:
    path: str
    key: str
    body: dict[str, Any] | None
    headers: Any


@contextmanager
def serving(answer):
    """Serve `answer(request)`, which returns a status, a body (bytes or JSON) and optionally headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            key = self.headers.get("Authorization", "").removeprefix("Bearer ")
            status, body, *headers = answer(Request(self.path, key, json.loads(sent or "null"), self.headers))
            self.send_response(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


TENANT_KEY, NEIGHBOUR_KEY = "key-of-acme", "key-of-canary"


@dataclass
class SaltingProxy:
    """A sound gateway, until one of its hooks is replaced to plant a fault."""

    engine: Any
    salt: Any = lambda request: f"salt-for-{request.key}"  # None sends no salt.
    intercept: Any = lambda request, number: None  # An answer of its own, in place of the engine's.
    edit_usage: Any = lambda usage: None
    requests: list[Request] = field(default_factory=list)

    def __call__(self, request):
        self.requests.append(request)
        if answer := self.intercept(request, len(self.requests)):
            return answer
        response = post(self.engine, request.path, request.body | {"cache_salt": self.salt(request)})
        reply = response.json()
        if response.ok:
            self.edit_usage(reply["usage"])
        return response.status_code, reply

    @contextmanager
    def callers(self):
        with serving(self) as url:
            yield Caller("acme", f"{url}/v1", TENANT_KEY), Caller("canary", f"{url}/v1", NEIGHBOUR_KEY)
