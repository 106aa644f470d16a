"""The load, against a server on loopback that the test scripts."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import msgspec
import pytest

from tenancy_probe import neighbours
from tenancy_probe.load import Caps, Load, Shape

TOKEN = 'data: {"choices": [{"text": "a"}]}\n\n'
USAGE = 'data: {"choices": [], "usage": {"prompt_tokens": 50, "completion_tokens": 7}}\n\ndata: [DONE]\n\n'
LOAD = Load("a", "A", 60, (Shape("smol", 50, 7, cached_tokens=30),), requests=4)
# Every request is due at once.
AT_ONCE = Caps(seconds=0)


@pytest.fixture
def server():
    over = Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if server.answer is None:
                over.wait(120)
                return
            status, text = server.answer
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.answer = [], (200, TOKEN + USAGE)
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        over.set()
        server.shutdown()


def send(server, load=LOAD, caps=AT_ONCE, **options):
    url = f"http://127.0.0.1:{server.server_port}/v1"
    return neighbours.send_load(url, {("a", "smol"): "sk-secret"}, [load], caps, **options)


def test_requests_are_streamed_with_the_tenants_lengths_and_cached_share(server):
    run = send(server)

    assert [(each.fate, each.input_tokens, each.output_tokens) for each in run.samples] == [("answered", 50, 7)] * 4
    prompts = [tuple(body["prompt"].split()) for body in server.bodies]
    assert {len(prompt) for prompt in prompts} == {50}
    assert (len({prompt[:30] for prompt in prompts}), len(set(prompts))) == (1, 4)
    assert {(body["stream"], body["max_tokens"]) for body in server.bodies} == {(True, 7)}


@pytest.mark.parametrize(("own_limit", "cap", "fate"), [(None, 2, "held_back"), (2, 32, "throttled")])
def test_no_more_are_in_flight_than_the_cap_or_the_tenants_limit_allows(server, own_limit, cap, fate):
    run = send(server, msgspec.structs.replace(LOAD, at_once=own_limit), Caps(seconds=0, concurrency=cap))

    assert [each.fate for each in run.samples] == ["answered", "answered", fate, fate]
    assert len(server.bodies) == 2


def test_more_requests_than_the_cap_are_refused(server):
    with pytest.raises(ValueError, match="cap"):
        send(server, caps=Caps(requests=3))


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ((503, '{"error": {"message": "No salt for sk-secret"}}'), "HTTP 503: No salt for [hidden]"),
        ((200, USAGE), "The reply held no token"),
        ((200, TOKEN + 'data: {"error": "Out of memory"}\n\n'), "The stream ended in an error"),
        ((200, "data: <html>\n\n"), "The connection or the stream broke (DecodeError)"),
    ],
)
def test_a_failure_is_counted_with_its_cause(server, answer, error):
    server.answer = answer

    assert {(each.fate, each.error) for each in send(server).samples} == {("failed", error)}


def test_a_run_ends_although_the_server_never_answers(server, monkeypatch):
    server.answer = None
    monkeypatch.setattr(neighbours, "DRAIN_SECONDS", 0.2)

    assert [each.fate for each in send(server).samples] == ["unanswered"] * 4


def test_a_run_can_be_stopped(server, monkeypatch):
    server.answer = None
    monkeypatch.setattr(neighbours, "STOP_SECONDS", 0.01)

    assert send(server, stop=lambda: True) is None
