"""Damaged request bodies, from the bytes on the wire to the bytes for the engine."""

import asyncio
import json
import random
from email import message_from_bytes
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from aiohttp import StreamReader
from aiohttp.test_utils import make_mocked_request

from tenancy_gateway import routes, snapshot
from tenancy_gateway.call import Call
from tenancy_gateway.refusal import Refusal
from tenancy_gateway.rules import fields
from tenancy_gateway.server import bodies
from tests.fuzz.mutations import SCALE, mutate_bytes, mutate_json

SALT = random.Random(0).randbytes(32).hex()
THEIRS = "chosen-by-the-caller"
ADDRESS = "http://media.invalid/cat.png"
PARTS = [
    {"type": "text", "text": "Hello"},
    {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}, "uuid": "1"},
    {"type": "image", "source": {"type": "base64", "data": "AAAA"}},
]
MESSAGES = [{"role": "user", "content": PARTS}]
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
BODIES = {
    routes.CHAT: {"messages": MESSAGES, "n": 2, "chat_template_kwargs": {"thinking": True}, **STREAMED},
    routes.COMPLETIONS: {"prompt": ["a", [1, 2]], "n": 2, "best_of": 1, "user": "u", **STREAMED},
    routes.RESPONSES: {"input": MESSAGES, "tools": [{"type": "function"}], "store": True},
    routes.MESSAGES: {"messages": MESSAGES, "system": PARTS, "metadata": {"user_id": "u"}, "stream": False},
    routes.EMBEDDINGS: {"input": ["a"], "messages": MESSAGES},
    routes.RERANK: {"query": "a", "documents": [{"content": PARTS}]},
}
SPELLINGS = ["cache_salt", "Cache_Salt", "cacheSalt", "cache-salt", "cache_salt ", "cache_\u017falt"]
NAMES = [*SPELLINGS, "extra_body", "type", "url", "source", "data", "image_url", "n", "stream", "tools", "\ud800"]
VALUES = [THEIRS, {"cache_salt": THEIRS}, ADDRESS, "url", "file_id"]
JSON_PIECES = [b'"', b"\\", b"{", b"]", b"\xff", b"\\ud800", b"1e999", b"9" * 30, b"[" * 2000, b'"cache_salt":"x",']
# Written into the text, since no dict can hold a name twice or spell it in escapes.
OPENINGS = [b"{", b'{"cache_salt":"a","cache_salt":null,', b'{"cache\\u005fsalt":"a",', b'{"model":"other",']

FORM = {"model": "smol", "file": "RIFF", "stream": "true", "timestamp_granularities[]": "word", "cache_salt": THEIRS}
DISPOSITIONS = [
    *['name="{}"'] * 30,
    'name="{}"; filename="a\\"b.wav"',
    "name={}; filename*=utf-8''%ff",
    "name={}; filename*=unknown''%41",
    "name={0}; filename*0*=unknown''%41; filename*1=b",
    "name={0}; filename*0*=a; filename*x=b",
    "name*=hex''%41{}",
    'name="{}\xff"',
    'name="_charset_"',
    "name",
    ";",
]
PART_HEADERS = [
    *[""] * 30,
    "Content-Type: multipart/mixed; boundary=inner\r\n",
    "Content-Type: multipart/mixed\r\n",
    "Content-Type: text/plain; charset=unknown\r\n",
    "Content-Transfer-Encoding: base64\r\n",
    "Content-Encoding: gzip\r\n",
    "Content-Length: -1\r\n",
    "Content-Length: 99\r\n",
]
FORM_PIECES = [b"\r\n", b"\n", b"--edge", b"--edge--\r\n", b"\xff", b'"', b";", b":", b"a" * 9000]


def replica(*, shared):
    # An operator has tried to let callers' salts through.
    pool = snapshot.PoolConfig(("http://engine.invalid",), shared, "0.32.0", extra_fields=tuple(SPELLINGS))
    tenant = snapshot.TenantConfig(snapshot.SaltRef("scope", 1), grants={"smol": snapshot.GrantConfig("pool")})
    keys = {snapshot.key_digest("key"): snapshot.KeyConfig("1", "alpha")}
    config = snapshot.Snapshot("builtin", 1, "UTC", {"pool": pool}, {"alpha": tenant}, keys)
    salts = SimpleNamespace(held={"scope": SimpleNamespace(version=1, value=SALT)})
    return SimpleNamespace(follower=SimpleNamespace(current=lambda: config), secrets=SimpleNamespace(salts=salts))


async def forward_each(path, content_type, samples, *, shared):
    """What the engine would get of those that pass, and the status of each refusal that the others got."""
    forwarded, refusals, gateway = [], {}, replica(shared=shared)
    blank, protocol = make_mocked_request("POST", path, {"Content-Type": content_type}), Mock(_reading_paused=False)
    for raw in samples:
        request = blank.clone()
        request._payload = wire = StreamReader(protocol, 2**16, loop=asyncio.get_running_loop())
        wire.feed_data(raw)
        wire.feed_eof()
        call = Call(gateway, path)
        call.authenticate("key")
        try:
            cleaned = call.prepare(*await bodies.read(request, path)).cleaned
            assert fields.name_dropped(cleaned.dropped).isascii()
            forwarded.append(bodies.encode(path, cleaned.body))
        except Refusal as refusal:
            refusals[json.loads(refusal.body(path))["error"]["code"]] = refusal.status
        except Exception as error:
            error.add_note(f"The body: {raw[:2000]!r}")
            raise
    assert all(400 <= status < 500 for status in refusals.values()), refusals
    return forwarded, refusals


def damaged_json(path, chance):
    text = json.dumps(mutate_json({"model": "smol", **BODIES[path]}, chance, NAMES, VALUES)).encode()
    return mutate_bytes(text.replace(b"{", chance.choice(OPENINGS), 1), chance, JSON_PIECES)


def damaged_form(chance):
    parts = [
        f"--edge\r\nContent-Disposition: form-data; {chance.choice(DISPOSITIONS).format(name)}\r\n"
        f"{chance.choice(PART_HEADERS)}\r\n{value}\r\n"
        for name, value in chance.sample([*FORM.items()] * 2, 7)
    ]
    return mutate_bytes("".join([*parts, "--edge--\r\n"]).encode("latin-1"), chance, FORM_PIECES)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("path", routes.SALTED_FROM)
def test_any_body_is_refused_or_forwarded_with_our_salt_and_no_other(path, shared):
    chance = random.Random(f"{path} {shared}")
    samples = (damaged_json(path, chance) for _ in range(300 * SCALE))

    forwarded, refusals = asyncio.run(forward_each(path, "application/json", samples, shared=shared))

    assert len(forwarded) > 30
    assert {"invalid_json", "missing_model"} <= set(refusals)
    for data, _ in forwarded:
        # By another parser than the gateway's, and one that keeps repeated names.
        pairs = json.loads(data, object_pairs_hook=list)
        assert [pair for pair in pairs if pair[0] not in fields.PASSED[path] | {"store"}] == [("cache_salt", SALT)]
        assert [value for name, value in pairs if name == "model"] == ["smol"]
        assert data.count(SALT.encode()) == 1


@pytest.mark.filterwarnings("ignore::aiohttp.BadContentDispositionHeader", "ignore::aiohttp.BadContentDispositionParam")
def test_any_form_is_refused_or_forwarded_with_listed_parts_only():
    chance, path = random.Random(0), routes.TRANSCRIPTIONS
    samples = (damaged_form(chance) for _ in range(500 * SCALE))

    forwarded, refusals = asyncio.run(forward_each(path, "multipart/form-data; boundary=edge", samples, shared=False))

    assert len(forwarded) > 30
    assert {"invalid_form", "missing_model"} <= set(refusals)
    for data, content_type in forwarded:
        parts = message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode() + data).get_payload()
        names = [part.get_param("name", header="Content-Disposition") for part in parts]
        assert set(names) <= fields.PASSED[path] | {"stream_include_usage"}
        assert names.count("model") == 1
