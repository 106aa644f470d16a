"""Damaged answers from an engine that echoes the salt wherever it can."""

import json
import random

import pytest

from tenancy_gateway import routes
from tests.fuzz.mutations import SCALE, cut, mutate_bytes, mutate_json
from tests.gateway.test_streams import SALT, SCRUBBER, STREAMS, stream

NAMES = [SALT, "cache_salt", "choices", "code", "delta", "error", "index", "message", "response", "type", "usage"]
VALUES = [
    SALT,
    "error",
    "message_stop",
    {"message": f"Bad salt {SALT}", "param": SALT, "code": 400},
    {"prompt_tokens": 2**31 - 1, "completion_tokens": 2**31 - 1},
    json.loads("[" * 300 + "]" * 300),
]
PIECES = [b"\n", b"\n\n", b"\r", b"\r\n\r\n", b"data:", b"data: [DONE]\n\n", b"\xff", b'"', SALT.encode()]
# Audio streams have the shape of chat's.
SOUND_STREAMS = STREAMS | {routes.TRANSCRIPTIONS: STREAMS[routes.CHAT]}


def damaged_event(event, chance):
    head, start, rest = event.partition(b"data: {")
    if not start:
        return event
    document = mutate_json(json.loads(b"{" + rest), chance, NAMES, VALUES)
    return b"%sdata: %s\n\n" % (head, json.dumps(document).encode())


def damaged_stream(path, chance):
    events = [damaged_event(event, chance) for event in SOUND_STREAMS[path] for _ in range(chance.choice([0, 1, 1, 2]))]
    return mutate_bytes(b"".join(events), chance, PIECES)


def relay(path, chunks, wants):
    events = stream(path, **wants)
    sent = b"".join(map(events.feed, chunks))
    return sent, events.tokens(estimated_input=7), events.ended, events.error and events.error.message


@pytest.mark.parametrize("path", SOUND_STREAMS)
def test_however_a_damaged_stream_is_cut_no_salt_gets_out_and_the_counts_are_the_same(path):
    chance, endings = random.Random(path), set()
    for _ in range(300 * SCALE):
        data = damaged_stream(path, chance)
        wants = {"wants_usage": chance.random() < 0.5, "prompts": chance.choice([1, 3])}

        sent, used, ended, error = whole = relay(path, [data], wants)

        assert relay(path, cut(data, chance), wants) == whole, data
        assert SALT.encode() not in sent, data
        # The record's columns hold no more, and a record that cannot be stored is not counted.
        assert all(0 <= (count or 0) < 2**31 for count in (used.input, used.cached, used.output)), data
        assert used.estimated or (ended and not error), data
        endings.add((ended, bool(error)))

    assert endings >= {(True, True), (True, False), (False, False)}


def test_any_error_of_the_engine_becomes_one_of_ours_without_the_salt():
    chance, hidden = random.Random(0), 0
    for _ in range(1500 * SCALE):
        complaint = {chance.choice(["error", "detail"]): {"message": f"'{SALT}' is wrong", "param": SALT}}
        body = mutate_bytes(json.dumps(mutate_json(complaint, chance, NAMES, VALUES)).encode(), chance, PIECES)

        sent = SCRUBBER.refusal(chance.choice([400, 400, 422, 404, 401, 429, 500]), body).body(routes.CHAT).decode()

        assert not any(SALT[start : start + 8] in sent for start in range(len(SALT) - 7)), body
        hidden += "[hidden]" in json.loads(sent)["error"]["message"]

    assert hidden > 100
