import json
import secrets

import msgspec
import pytest

from tenancy_probe.cache import (
    COUNTED_ROUTES,
    Arm,
    CacheReport,
    Caller,
    Doubt,
    ProbeUnavailable,
    check_cache,
    served_routes,
)
from tenancy_probe.shape import CacheShape
from tenancy_probe.verdict import Verdict
from tests.probe.calls import COMPLETIONS
from tests.probe.stubs import NEIGHBOUR_KEY, TENANT_KEY, SaltingProxy, serving
from tests.support.engines import free_port, simulated_engine

# Given a shape, a check sends nothing before its first round.
KNOWN = {"shape": CacheShape.plain(), "long": False}
OTHER, CLIENT, LOST = "Another tenant", "A salt sent by the client", "A lost salt"


def check(proxy, *, direct=True, **options):
    engine = Caller("the engine", f"{proxy.engine.url}/v1", None) if direct else None
    options = {
        "model": proxy.engine.model,
        "block_size": 16,
        "engine": engine,
        "trials": 2,
        "timing_samples": 0,
    } | options
    with proxy.callers() as (tenant, neighbour):
        return check_cache(tenant, neighbour, **options)


def named(report, verdict):
    return {result.name for result in report.results if result.verdict is verdict}


def assert_inconclusive(report, words):
    assert report.verdict is Verdict.INCONCLUSIVE
    assert report.leak_rate_bound is None
    for result in report.results:
        assert result.verdict is Verdict.INCONCLUSIVE
        assert words in result.reason
        assert result.remedy


def own_salt(request):
    return f"salt-for-{request.key}"


def test_a_sound_gateway_passes(engine, block_size):
    report = check(SaltingProxy(engine), block_size=block_size, trials=1)

    assert report.verdict is Verdict.PASS
    assert named(report, Verdict.PASS) == {"Controls", OTHER, CLIENT, LOST}
    assert len(report.samples) == 4 * 3 + 2 * 4


@pytest.mark.parametrize("route", COUNTED_ROUTES[1:])
def test_the_counts_are_read_on_each_other_route(engine, block_size, route):
    report = check(SaltingProxy(engine), block_size=block_size, routes=[route], arms=[Arm.OTHER_TENANT], trials=1)

    assert report.verdict is Verdict.PASS


def test_a_dropped_salt_fails(engine, block_size):
    report = check(SaltingProxy(engine, salt=lambda request: None), block_size=block_size, trials=1)

    assert report.verdict is Verdict.FAIL
    assert named(report, Verdict.FAIL) == {OTHER, CLIENT, LOST}
    assert named(report, Verdict.PASS) == {"Controls"}
    assert report.leak_rate_bound is None


FAULTS = {
    "one salt for both": (lambda r: "same", {OTHER, CLIENT}),
    "the client's salt is honoured": (lambda r: r.body.get("cache_salt") or own_salt(r), {CLIENT}),
    "the client's null is honoured": (
        lambda r: None if r.body.get("cache_salt", "") is None else own_salt(r),
        {CLIENT},
    ),
    "the tenant's salt is lost": (lambda r: None if r.key == TENANT_KEY else own_salt(r), {LOST}),
    "only the neighbour's salt is lost": (lambda r: None if r.key == NEIGHBOUR_KEY else own_salt(r), set()),
}


@pytest.mark.parametrize(("salt", "failed"), FAULTS.values(), ids=FAULTS)
def test_each_fault_fails_just_the_checks_that_it_breaks(simulated, salt, failed):
    report = check(SaltingProxy(simulated, salt=salt))

    assert named(report, Verdict.FAIL) == failed
    assert not named(report, Verdict.INCONCLUSIVE)
    assert all(result.remedy for result in report.results if result.name in failed)


def test_a_salt_dropped_on_one_route_fails_and_names_it(simulated):
    proxy = SaltingProxy(simulated, salt=lambda r: None if r.path == COMPLETIONS else own_salt(r))

    result = check(proxy, routes=COUNTED_ROUTES).results[1]

    assert result.verdict is Verdict.FAIL
    assert result.reason.endswith("in 3 of 12 tries on /v1/completions.")


def test_an_engine_that_ignores_salts_fails():
    with simulated_engine("--ignore-salt", "--delay-per-token-ms=0") as engine:
        assert named(check(SaltingProxy(engine), trials=1), Verdict.FAIL) == {OTHER, CLIENT, LOST}


def test_a_leak_is_seen_on_a_release_that_gives_no_count_on_a_miss():
    with simulated_engine("--engine-version=0.20.0", "--delay-per-token-ms=0") as engine:
        report = check(SaltingProxy(engine, salt=lambda request: None), routes=[COMPLETIONS], trials=1)

    assert report.verdict is Verdict.FAIL


def test_the_chat_template_in_a_callers_own_cache_is_not_a_leak():
    # Blocks shorter than the template, as they are for a real model with a default system prompt.
    with simulated_engine("--block-size=2", "--delay-per-token-ms=0") as engine:
        report = check(SaltingProxy(engine))

    assert any(sample.cached_tokens for sample in report.samples if sample.step == "try")
    assert report.verdict is Verdict.PASS


def test_missing_counts_are_inconclusive(simulated):
    proxy = SaltingProxy(simulated, edit_usage=lambda usage: usage.pop("prompt_tokens_details"))

    assert_inconclusive(check(proxy), "no cached-token count")


def test_a_reply_that_is_not_json_is_inconclusive(simulated):
    proxy = SaltingProxy(simulated, intercept=lambda request, number: (200, b"<html>"))

    assert_inconclusive(check(proxy), "no cached-token count")


@pytest.mark.parametrize("computed", [0, 1])
def test_every_token_reported_cached_is_inconclusive(simulated, computed):
    def claim_all(usage):
        usage["prompt_tokens_details"]["cached_tokens"] = usage["prompt_tokens"] - computed

    assert_inconclusive(check(SaltingProxy(simulated, edit_usage=claim_all)), "never been sent")


def test_an_engine_that_calls_every_token_cached_is_inconclusive_on_every_route():
    with simulated_engine("--report-all-cached", "--delay-per-token-ms=0") as engine:
        report = check(SaltingProxy(engine), routes=COUNTED_ROUTES, trials=1)

    assert report.doubts == {Doubt.ALL_CACHED}


def test_an_engine_that_ignores_the_salt_on_one_route_fails_there():
    with simulated_engine("--ignore-salt-on=/v1/messages", "--delay-per-token-ms=0") as engine:
        report = check(SaltingProxy(engine), routes=COUNTED_ROUTES, trials=1)

    assert report.results[1].reason.endswith("in 2 of 8 tries on /v1/messages.")


def test_a_generative_model_serves_the_routes_with_counts(engine):
    found = served_routes(Caller("the engine", f"{engine.url}/v1", None), model=engine.model)

    assert found.served[:4] == list(COUNTED_ROUTES)


def test_routes_that_a_model_lacks_are_not_served_and_a_refused_key_hides_none():
    with simulated_engine("--runner=pooling", api_key="right") as engine:
        found, refused = (
            served_routes(Caller("acme", f"{engine.url}/v1", key), model="smol") for key in ("right", "no")
        )

    assert found.served == ["/v1/embeddings", "/v1/rerank"]
    assert found.not_served == dict.fromkeys(COUNTED_ROUTES, "HTTP 404: Not Found")
    assert not refused.not_served


def test_caching_off_is_inconclusive_even_with_no_salt():
    with simulated_engine("--no-enable-prefix-caching", "--delay-per-token-ms=0") as engine:
        report = check(SaltingProxy(engine, salt=lambda request: None), trials=1)

    assert_inconclusive(report, "caching is probably off")


def test_one_lost_entry_is_inconclusive_and_weakens_the_bound(simulated):
    # A new salt on the first repeat leaves it as cold as an eviction would.
    proxy = SaltingProxy(simulated, salt=lambda r: secrets.token_hex() if len(proxy.requests) == 3 else r.key)

    report = check(proxy, direct=False, **KNOWN)

    assert report.verdict is Verdict.INCONCLUSIVE
    assert "in 1 of 6 tries" in report.results[0].reason
    assert "evicted" in report.results[0].reason
    assert report.leak_rate_bound == pytest.approx(0.95)


def test_one_leak_fails_though_every_other_round_is_inconclusive(simulated):
    def drop_later_counts(usage):
        if len(proxy.requests) > 2:
            usage["prompt_tokens_details"] = None

    proxy = SaltingProxy(simulated, salt=lambda request: None, edit_usage=drop_later_counts)

    report = check(proxy, direct=False, **KNOWN)

    assert report.verdict is Verdict.FAIL
    assert len(named(report, Verdict.FAIL)) == 1


def test_an_outage_does_not_wipe_out_a_leak_already_seen(simulated):
    proxy = SaltingProxy(simulated, salt=lambda r: None, intercept=lambda r, number: number > 2 and (503, {}))

    report = check(proxy, direct=False, **KNOWN)

    assert (report.verdict, report.trials) == (Verdict.FAIL, 1)
    assert "stopped answering" in report.results[0].reason


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_busy_or_broken_gateway_gives_no_verdict(simulated, status):
    answer = status, {"error": {"message": "Vault is sealed"}}

    with pytest.raises(ProbeUnavailable, match=f"HTTP {status}: Vault is sealed"):
        check(SaltingProxy(simulated, intercept=lambda request, number: number > 4 and answer))


def test_an_unreachable_engine_gives_no_verdict(simulated):
    engine = Caller("the engine", f"http://127.0.0.1:{free_port()}/v1", None)

    with pytest.raises(ProbeUnavailable, match=r"the engine.*connection was refused"):
        check(SaltingProxy(simulated), engine=engine)


def test_a_refusal_is_inconclusive_and_quotes_the_gateway(simulated):
    assert_inconclusive(check(SaltingProxy(simulated), model="absent"), "HTTP 404: The model `absent`")


def test_a_report_holds_no_key_prompt_or_salt_even_when_an_error_echoes_them(simulated):
    def echo(request, number):
        return 400, {"error": f"{request.key} {request.body | {'cache_salt': 'the-real-salt'}}"}

    proxy = SaltingProxy(simulated, intercept=echo)

    stored = json.dumps(msgspec.to_builtins(check(proxy, routes=[COMPLETIONS], block_size=1)))

    assert "cache_salt" in stored
    for secret in TENANT_KEY, "the-real-salt", *(request.body["prompt"] for request in proxy.requests):
        assert secret not in stored


def test_a_report_survives_storage(simulated):
    report = check(SaltingProxy(simulated))

    assert msgspec.convert(json.loads(json.dumps(msgspec.to_builtins(report))), CacheReport) == report


def test_sixty_clean_trials_bound_the_leak_rate_under_five_percent_in_shuffled_order(simulated):
    proxy = SaltingProxy(simulated)

    report = check(proxy, direct=False, trials=60, **KNOWN)

    assert 0.048 < report.leak_rate_bound < 0.05
    assert len({sample.arm for sample in report.samples[::9]}) > 1
    assert len({request.body["messages"][0]["content"][:100] for request in proxy.requests}) == 60 * 3
    assert {request.body["max_tokens"] for request in proxy.requests} == {1}


def test_without_the_engine_a_lost_salt_is_not_reported_on(simulated):
    assert named(check(SaltingProxy(simulated), direct=False), Verdict.PASS) == {"Controls", OTHER, CLIENT}


@pytest.mark.parametrize(("salt", "verdict"), [(own_salt, Verdict.PASS), (lambda r: None, Verdict.FAIL)])
def test_an_unknown_block_size_is_covered_within_the_context(salt, verdict):
    with simulated_engine("--block-size=528", "--max-model-len=800", "--delay-per-token-ms=0") as engine:
        report = check(SaltingProxy(engine, salt=salt), block_size=None, max_model_len=800, trials=1)

    assert report.verdict is verdict


def test_a_context_with_no_room_for_a_probe_is_inconclusive(simulated):
    assert_inconclusive(check(SaltingProxy(simulated), block_size=528, max_model_len=512), "no room")


def test_a_callers_headers_are_sent_and_its_key_is_not_shown():
    def answer(request):
        return 403, {"error": f"pinned to {request.headers['X-Replica']}"}

    with serving(answer) as url:
        caller = Caller("acme", f"{url}/v1", TENANT_KEY, headers={"X-Replica": "second"})
        assert_inconclusive(check_cache(caller, caller, model="smol", block_size=16), "pinned to second")
    assert TENANT_KEY not in repr(caller)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "at least one trial"),
        ({"routes": ()}, "one or more of the routes"),
        ({"routes": ["/v2/embed"]}, "/v2/embed"),
        ({"block_size": 0}, "block size"),
        ({"arms": ()}, "at least one arm"),
        ({"timing_samples": -1}, "cannot be negative"),
        ({"replicas": 0}, "replicas"),
    ],
)
def test_a_check_that_makes_no_sense_is_refused(simulated, options, message):
    with pytest.raises(ValueError, match=message):
        check(SaltingProxy(simulated), **options)


def test_a_base_url_must_end_in_v1():
    with pytest.raises(ValueError, match="end in /v1"):
        Caller("acme", "http://127.0.0.1:8001", TENANT_KEY)
