import json
import random
from contextlib import contextmanager

import pytest

from tenancy_admin.cli import main
from tenancy_probe.caller import Answer, Caller, ProbeUnavailable
from tenancy_probe.routes import CHAT, COMPLETIONS, EMBEDDINGS, MESSAGES
from tenancy_probe.scan import Scan
from tenancy_probe.transport import Reply
from tenancy_probe.verdict import Doubt, Verdict, overall
from tests.probe.stubs import NEIGHBOUR_KEY, TENANT_KEY, SaltingProxy, serving
from tests.probe.worlds import World, no_counts, no_salt, refusal
from tests.support.engines import free_port

pytestmark = pytest.mark.usefixtures("seeded")


def scan(world, **options):
    return Scan(world.caller("key A"), world.caller("key B"), "smol", **{"block_size": 16} | options).run()


@pytest.fixture
def command(monkeypatch, capsys):
    monkeypatch.setenv("SCAN_KEY_A", TENANT_KEY)
    monkeypatch.setenv("SCAN_KEY_B", NEIGHBOUR_KEY)

    def run(url, *flags, model="smol"):
        code = main(["scan", url, "--model", model, *flags])
        return code, *capsys.readouterr()

    return run


@contextmanager
def gateway(engine, intercept=lambda request, number: None):
    """It salts, and has no list of models."""

    def front(request, number):
        return (404, {}) if request.body is None else intercept(request, number)

    with serving(SaltingProxy(engine, intercept=front)) as url:
        yield url


def test_a_bare_engine_fails(command, simulated):
    code, out, err = command(simulated.url, "--block-size=16", f"--route={CHAT}", "--json")

    document = json.loads(out)
    assert (code, document["verdict"]) == (1, "fail")
    assert {"name": "Another tenant", "verdict": "fail"}.items() <= document["checks"][2].items()
    assert all(check["reason"] for check in document["checks"])
    assert "100%" in err


def test_a_salting_gateway_passes_with_nothing_known_about_it(command, simulated):
    with gateway(simulated) as url:
        code, out, err = command(f"{url}/v1/")

    assert code == 0
    assert "Verdict: pass." in out
    assert MESSAGES in out
    assert TENANT_KEY not in out + err


def test_an_unknown_model_is_inconclusive_and_says_what_to_do(command, simulated):
    code, out, _ = command(f"{simulated.url}/v1/chat/completions", model="absent")

    assert code == 3
    assert "`absent`" in out
    assert "What to do: Check the URL and the model's name" in out


@pytest.mark.parametrize(
    ("key", "said", "shown"),
    [("a", "Invalid API key: a", "Invalid API key: [hidden]"), ("sk-4f2e", "No key_sk-4f2e", "No key_[hidden]")],
)
def test_a_key_is_hidden_in_an_error_and_a_placeholder_does_not_garble_it(key, said, shown):
    assert Reply(401, json.dumps({"error": said}).encode()).error_message(key) == f"HTTP 401: {shown}"


def test_a_gateway_that_is_down_is_inconclusive(command):
    code, out, _ = command(f"http://127.0.0.1:{free_port()}", "--json")

    assert (code, json.loads(out)["verdict"]) == (3, "inconclusive")
    assert "connection was refused" in out


def test_a_servers_control_characters_do_not_reach_the_terminal(command):
    with serving(lambda request: (401, {"error": "\x1b[2Jgone"})) as url:
        _, out, _ = command(url)

    assert "gone" in out
    assert "\x1b" not in out


@pytest.mark.parametrize(
    ("key_b", "path", "flags", "message"),
    [
        ("", "", [], "SCAN_KEY_B is not set"),
        (f"{TENANT_KEY}\n", "", [], "the same key"),
        ("Bearer abc", "", [], "holds a space"),
        ("b", "?key=1", [], "Remove the query"),
        ("b", "", ["--route=/v2/embed"], "--route takes one of"),
    ],
)
def test_a_wrong_call_sends_nothing(command, monkeypatch, key_b, path, flags, message):
    monkeypatch.setenv("SCAN_KEY_B", key_b)
    sent = []

    with serving(lambda request: sent.append(request) or (404, {})) as url:
        code, _, err = command(url + path, *flags)

    assert (code, sent) == (2, [])
    assert message in err


def test_a_rate_limit_is_waited_out(command, simulated, monkeypatch):
    pauses = []
    monkeypatch.setattr("tenancy_probe.caller.sleep", pauses.append)

    with gateway(simulated, lambda request, number: number in (20, 21) and (429, {}, ("Retry-After", "7"))) as url:
        code, *_ = command(url, "--block-size=16", f"--route={CHAT}")

    assert (code, pauses) == (0, [7, 7])


def test_a_rate_limit_that_never_lifts_ends_the_wait(monkeypatch):
    pauses = []
    monkeypatch.setattr("tenancy_probe.caller.sleep", pauses.append)

    with serving(lambda request: (429, {})) as url, pytest.raises(ProbeUnavailable, match="HTTP 429"):
        Caller("acme", f"{url}/v1", TENANT_KEY, patience=12).send(CHAT, "smol", "Hello", {})

    assert pauses == [5, 5]


@pytest.mark.parametrize(("salt", "verdict"), [(World.salt, Verdict.PASS), (no_salt, Verdict.FAIL)])
@pytest.mark.parametrize(
    "world",
    [
        {"replicas": 2},
        {"replicas": 3, "balance": lambda number, replicas: random.randrange(replicas)},
        {"replicas": 3, "report": no_counts, "jitter": 0.1},
    ],
    ids=["in turn", "at random", "in turn with no counts"],
)
def test_replicas_behind_a_balancer_neither_hide_a_leak_nor_spoil_a_pass(world, salt, verdict):
    results = scan(World(salt=salt, **world), routes=[CHAT])

    assert overall(results) is verdict
    assert f"reach {world['replicas']} replicas" in results[0].reason


def test_a_salt_dropped_on_one_route_fails_a_quick_scan():
    results = scan(World(salt=lambda call: None if call.route == MESSAGES else call.name))

    assert overall(results) is Verdict.FAIL


def test_routes_that_are_denied_or_broken_for_the_model_are_listed_and_not_checked():
    def only_chat(call):
        if call.route == EMBEDDINGS:
            raise ProbeUnavailable("Unmapped provider.", 500)
        return call.route != CHAT and refusal(403)

    results = scan(World(intercept=only_chat))

    assert overall(results) is Verdict.PASS
    assert results[0].reason.startswith(f"Checked {CHAT}. Not served for this model and key: {COMPLETIONS}")
    assert overall(scan(World(intercept=only_chat), routes=[CHAT, COMPLETIONS])) is Verdict.INCONCLUSIVE


def test_an_embedding_model_is_checked_by_timing():
    world = World(salt=no_salt, intercept=lambda call: call.route != EMBEDDINGS and refusal(404))

    assert overall(scan(world)) is Verdict.FAIL


def test_a_second_key_that_is_refused_is_named():
    [result] = scan(World(intercept=lambda call: call.name == "key B" and refusal(401)))

    assert result.doubts == (Doubt.REFUSED,)
    assert "key B" in result.reason


def test_prompts_shrink_to_a_context_that_is_not_listed():
    world = World(intercept=lambda call: len(call.prompt.split()) > 400 and refusal(400, "Too long"))

    assert overall(scan(world, block_size=None, routes=[CHAT])) is Verdict.PASS


@pytest.mark.parametrize(("per_tenant", "failed"), [(True, []), (False, ["A response cache"])])
def test_a_response_cache_fails_only_if_tenants_share_it(per_tenant, failed):
    class Caching(World):
        replies = {}

        def answer(self, call):
            key = call.route, call.prompt, per_tenant and call.name
            return self.replies.get(key) or self.replies.setdefault(key, super().answer(call))

    assert [result.name for result in scan(Caching()) if result.verdict is not Verdict.PASS] == failed


def test_one_id_for_every_reply_is_not_a_response_cache():
    results = scan(World(intercept=lambda call: Answer(1.0, reply_id="same")))

    assert overall(results) is Verdict.INCONCLUSIVE


def test_a_thorough_scan_finds_a_salt_that_is_lost_now_and_then_and_knows_its_length():
    def sometimes(call):
        return None if 300 < len(world.calls) < 310 else call.name

    world, expected = World(salt=sometimes), []

    results = scan(world, thorough=True, routes=[CHAT], expect=lambda more: expected.append(len(world.calls) + more))

    assert overall(results) is Verdict.FAIL
    assert expected == [len(world.calls)]
