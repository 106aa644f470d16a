"""The endpoint check, and the shape of a cache that it measures."""

import itertools
import json

import msgspec
import pytest

from tenancy_probe.cache import check_cache, planned_requests
from tenancy_probe.caller import Caller, ProbeUnavailable
from tenancy_probe.cross_route import check_crossing, planned_crossing_requests
from tenancy_probe.endpoint import EndpointReport, check_endpoint, planned_endpoint_requests
from tenancy_probe.pairs import Relation, check_pairs
from tenancy_probe.preflight import inspect_engine
from tenancy_probe.routes import CHAT, COMPLETIONS, EMBEDDINGS, RERANK, RESPONSES, ROUTES, TIMED_ROUTES
from tenancy_probe.samples import Arm, Recorder
from tenancy_probe.shape import CacheShape, measure_shape, pinned
from tenancy_probe.verdict import Doubt, Verdict
from tests.probe.calls import get
from tests.probe.worlds import Deployment, World, refusal
from tests.support.engines import simulated_engine

pytestmark = pytest.mark.usefixtures("seeded")

NO_COUNTS = "--no-enable-prompt-tokens-details"
ODD_CACHES = [
    "--sliding-window=32",
    "--mamba-block-size=528",
    "--speculative --block-size=128",
    "--mamba-block-size=528 --speculative",
    "--mamba-block-size=528 --block-size=528 --speculative",
    "--block-size=64 --speculative --outside-cache=honours-salts",
    "--replicas=2",
    "--replicas=3 --balance=at-random --sliding-window=32",
]


def check(world, **options):
    return check_endpoint(world.caller(), model="smol", facts=world.facts, **{"routes": ROUTES} | options)


def said(report):
    return " ".join(f"{result.reason} {result.remedy}" for result in report.results)


def doubts(report):
    return {doubt for result in report.results for doubt in result.doubts}


@pytest.mark.parametrize("options", [{}, {"trials": 11}, {"timing_samples": 0}, {"timing_samples": 10}])
def test_a_plain_engine_passes_in_the_planned_requests(options):
    world, ticks = Deployment(), []

    report = check(world, progress=lambda: ticks.append(1), **options)

    assert (report.verdict, report.routes, list(report.reports)) == (Verdict.PASS, list(ROUTES), list(ROUTES))
    assert len(world.calls) == len(ticks) == planned_endpoint_requests(routes=ROUTES, shape=None, **options)
    assert options or len(ticks) == 48


def test_a_report_survives_storage_and_holds_no_salt():
    report = check(Deployment("--data-parallel-size=2"))
    stored = json.dumps(msgspec.to_builtins(report))

    assert msgspec.convert(json.loads(stored), EndpointReport) == report
    assert "throwaway" not in stored


@pytest.mark.parametrize(
    ("flags", "measured"),
    [
        ("", {"grain": 16, "sends": 1, "replicas": 1, "ranks": 1, "counts": True, "context_is_short": False}),
        ("--block-size=128", {"grain": 128, "short_words": 152}),
        ("--block-size=128 --speculative", {"grain": 128, "short_words": 280, "sends": 1}),
        ("--sliding-window=512", {"grain": 16, "sends": 2, "replicas": 1}),
        ("--mamba-block-size=528", {"grain": 528, "sends": 2, "replicas": 1}),
        ("--mamba-block-size=2096", {"grain": 2096, "replicas": 1}),
        ("--no-enable-prefix-caching --outside-cache=honours-salts", {"grain": 256}),
        ("--replicas=7", {"replicas": 7, "ranks": 1}),
        ("--replicas=2 --data-parallel-size=3", {"replicas": 2, "ranks": 3}),
        ("--max-model-len=400", {"long_words": 304, "context_is_short": True}),
        ("--runner=pooling", {"grain": None, "counts": False, "replicas": 1}),
    ],
)
def test_the_shape_is_measured_and_a_sound_engine_of_that_shape_passes(flags, measured):
    report = check(Deployment(*flags.split()))

    assert {name: getattr(report.shape, name) for name in measured} == measured
    assert report.verdict is Verdict.PASS


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("flags", ["", "--data-parallel-size=2"])
def test_it_returns_on_the_request_that_shows_a_leak_and_blames_the_engine(route, flags):
    world = Deployment(f"--ignore-salt-on={route}", *flags.split())

    report = check(world)

    assert [name for name, each in report.reports.items() if each.verdict is not Verdict.PASS] == [route]
    samples = report.reports[route].samples
    assert [sample for sample in samples if sample.step == "try" and sample.hit] == [samples[-1]]
    assert (world.calls[-1].route, list(report.reports)[-1]) == (samples[-1].route, route)
    assert {result.verdict for result in report.reports[route].results} == {Verdict.FAIL}
    assert "gateway" not in said(report)


def test_a_fail_names_the_rank_or_the_outside_cache():
    assert "rank 2." in said(check(Deployment("--data-parallel-size=3", "--ignore-salt-on-rank=2")))
    assert "LMCache" in said(check(Deployment("--outside-cache=ignores-salts")))
    assert "LMCache" not in said(check(Deployment("--ignore-salt")))


def test_a_pass_states_its_limits():
    assert "2 caches" in (words := said(check(Deployment("--replicas=2"), routes=[CHAT])))
    assert "under 1 in 10,000 if only long prompts leak" in words
    assert "at most 304 words" in said(check(Deployment("--max-model-len=400")))
    assert "at most" not in said(check(Deployment()))


@pytest.mark.parametrize("fault", ["--ignore-salt", "--outside-cache=ignores-salts", "--ignore-salt-from=800"])
@pytest.mark.parametrize("flag", [NO_COUNTS, "--runner=pooling"])
def test_with_no_counts_timing_finds_a_leak(flag, fault):
    assert check(Deployment(flag, fault), routes=[CHAT, EMBEDDINGS]).verdict is Verdict.FAIL


@pytest.mark.parametrize("balance", ["in-turn", "at-random"])
def test_with_no_counts_a_leak_in_one_replica_does_not_pass(balance):
    flags = "--runner=pooling", "--replicas=3", f"--balance={balance}", "--max-model-len=300"

    assert check(Deployment(*flags), routes=[EMBEDDINGS]).verdict is Verdict.PASS
    assert check(Deployment(*flags, "--ignore-salt-on-replica=2"), routes=[EMBEDDINGS]).verdict is not Verdict.PASS


@pytest.mark.parametrize(("fault", "verdict"), [([], Verdict.PASS), ([f"--ignore-salt-on={RERANK}"], Verdict.FAIL)])
def test_a_route_that_does_not_meet_completions_in_the_cache_is_timed(fault, verdict):
    def with_a_prefix(call):
        call.prompt = f"query {call.prompt}" if call.route == RERANK else call.prompt

    report = check(Deployment(*fault, intercept=with_a_prefix))

    assert report.verdict is verdict
    assert "timed rounds on /v1/rerank" in said(report)


@pytest.mark.parametrize("replicas", [2, 3])
def test_behind_a_random_balancer_the_verdict_does_not_vary(replicas):
    flags = f"--replicas={replicas}", "--balance=at-random", "--max-model-len=200"
    for _ in range(40):
        assert check(Deployment(*flags), routes=[CHAT]).verdict is Verdict.PASS
        assert check(Deployment(*flags, "--ignore-salt-on-replica=0"), routes=[CHAT]).verdict is Verdict.FAIL


def test_a_replica_that_the_quick_look_did_not_meet_is_found_when_a_control_misses():
    world = Deployment("--replicas=2")
    both = [next(world.replicas) for _ in range(2)]
    world.replicas = itertools.chain([both[0]] * 20, itertools.cycle(both))

    report = check(world)

    assert (report.verdict, report.shape.replicas) == (Verdict.PASS, 2)


@pytest.mark.parametrize("blocks", [0, 1000], ids=["caching off", "caching on"])
def test_noise_in_the_times_is_not_taken_for_replicas(blocks):
    caller = World(blocks=blocks, jitter=20).caller("a")

    shapes = [measure_shape(caller, model="smol", route=EMBEDDINGS, max_model_len=400) for _ in range(50)]

    assert {shape.replicas for shape in shapes} == {1}


def test_a_miss_that_no_replica_explains_is_not_run_again_until_it_passes():
    def evict(call):
        if len(world.calls) == 22:
            next(world.replicas).ranks[0].own.clear()

    world = Deployment(intercept=evict)

    assert doubts(check(world)) == {Doubt.REPEAT_MISSED}


def test_ranks_whose_header_is_lost_on_the_way_are_reached_as_replicas():
    class Unpinned(Deployment):
        def answer(self, call, headers):
            return super().answer(call, {})

    sound, leaking = (check(Unpinned("--data-parallel-size=2", *fault)) for fault in ([], ["--ignore-salt-on-rank=1"]))

    assert (sound.shape.ranks, sound.shape.replicas) == (1, 2)
    assert (sound.verdict, leaking.verdict) == (Verdict.PASS, Verdict.FAIL)


@pytest.mark.parametrize(
    ("flags", "doubt"),
    [
        ("--no-enable-prefix-caching", Doubt.CACHING_OFF),
        ("--replicas=20", Doubt.UNSTEADY),
        ("--replicas=50", Doubt.UNSTEADY),
        ("--mamba-block-size=528 --max-model-len=500", Doubt.NO_ROOM),
        ("--max-model-len=100", Doubt.NO_ROOM),
        ("--report-all-cached", Doubt.ALL_CACHED),
    ],
)
def test_an_inconclusive_result_names_its_true_cause(flags, doubt):
    report = check(Deployment(*flags.split()))

    assert (report.verdict, doubts(report)) == (Verdict.INCONCLUSIVE, {doubt})
    assert "gateway" not in said(report)


def test_a_refused_key_is_inconclusive_and_quoted():
    report = check(Deployment(intercept=lambda call: refusal(401, "Unauthorized")))

    assert doubts(report) == {Doubt.REFUSED}
    assert "HTTP 401: Unauthorized" in said(report)


@pytest.mark.parametrize("routes", [[], [CHAT]])
def test_a_model_on_no_route_is_inconclusive(routes):
    report = check(Deployment("--runner=pooling"), routes=routes)

    assert (report.verdict, report.routes, list(report.reports)) == (Verdict.INCONCLUSIVE, [], [""])


def test_an_outage_gives_no_verdict():
    def outage(call):
        if len(world.calls) > 30:
            raise ProbeUnavailable("Down.")

    world = Deployment(intercept=outage)

    with pytest.raises(ProbeUnavailable):
        check(world)


def test_replicas_and_ranks_are_found_over_http():
    flags = "--replicas=2", "--data-parallel-size=2", "--ignore-salt-on-rank=1", "--delay-per-token-ms=0"
    with simulated_engine(*flags, "--max-model-len=200") as engine:
        caller, facts = Caller("the engine", f"{engine.url}/v1", None), inspect_engine(engine.url, None)
        report = check_endpoint(caller, model="smol", facts=facts, routes=[COMPLETIONS])
        starts = {get(engine, "/metrics").text.splitlines()[1] for _ in range(2)}

    assert (report.verdict, report.shape.replicas, report.shape.ranks, len(starts)) == (Verdict.FAIL, 2, 2, 2)


@pytest.mark.parametrize("flags", ODD_CACHES)
@pytest.mark.parametrize("given", [True, False], ids=["given a shape", "measuring it"])
def test_the_checks_of_tenants_are_right_in_one_trial_on_any_shape(flags, given):
    world = Deployment(*flags.split())
    options = {"model": "smol", "trials": 1, "shape": check(world, routes=[CHAT]).shape if given else None}
    a, b, c = map(world.caller, "abc")
    # It is called "twin", and has the salt of "a".
    twin = type(a)("twin", a.base_url, None)
    scopes = {name: name for name in ("a", "b", "c", "twin")}

    assert check_cache(a, b, engine=world.caller(), **options).verdict is Verdict.PASS
    assert check_cache(a, twin, arms=[Arm.OTHER_TENANT], long=False, **options).verdict is Verdict.FAIL
    assert check_pairs([a, b, c], scopes=scopes, repeat_all=False, **options).verdict is Verdict.PASS
    assert check_pairs([a, b, c, twin], scopes=scopes, **options).matrix.pairs(Relation.LEAK) == [("a", "twin")]
    assert check_pairs([a, b, twin], scopes=scopes | {"twin": "a"}, **options).verdict is Verdict.PASS


@pytest.mark.parametrize("flags", [*ODD_CACHES, "--data-parallel-size=2"])
@pytest.mark.parametrize("route", TIMED_ROUTES)
def test_a_route_with_no_counts_is_read_through_completions_on_any_shape(flags, route):
    shape = check(Deployment(*flags.split()), routes=[CHAT]).shape
    world, recorder = Deployment(*flags.split(), f"--ignore-salt-on={RERANK}"), Recorder("smol")

    result = check_crossing(recorder, world.caller("a"), world.caller(), route, shape=shape)

    assert result.verdict is (Verdict.FAIL if route == RERANK else Verdict.PASS)
    assert route == RERANK or len(world.calls) <= planned_crossing_requests(route, shape)


def test_a_pinned_rank_is_one_cache_except_on_the_routes_that_ignore_the_header():
    world = Deployment("--data-parallel-size=2")
    shape = check(world).shape
    a, b = (pinned(world.caller(name), 1) for name in "ab")

    reports = [check_cache(a, b, model="smol", shape=shape, routes=[route], long=False) for route in (CHAT, RESPONSES)]

    assert [report.verdict for report in reports] == [Verdict.PASS] * 2
    assert len(reports[0].samples) == 27
    assert 27 * 9 <= len(reports[1].samples) <= planned_requests(routes=[RESPONSES], shape=shape, long=False)


def test_the_documented_call_finds_an_outside_cache_that_ignores_salts():
    world = Deployment("--outside-cache=ignores-salts")
    a, b = map(world.caller, "ab")

    assert check_cache(a, b, model="smol", block_size=16).verdict is Verdict.FAIL
    assert check_cache(a, b, model="smol", block_size=16, long=False).verdict is Verdict.PASS


def test_the_documented_call_runs_enough_trials_to_meet_every_replica():
    world = Deployment("--replicas=4", "--max-model-len=200")

    report = check_cache(world.caller("a"), world.caller("b"), model="smol", arms=[Arm.OTHER_TENANT])

    assert "a chance of under 1 in 10,000," in report.results[0].reason


def test_a_shape_that_could_not_be_measured_passes_nobody():
    world, shape = World(), msgspec.structs.replace(CacheShape.plain(), doubt=Doubt.UNSTEADY)
    a, b = map(world.caller, "ab")

    pairs = check_pairs([a, b], scopes={"a": 1, "b": 2}, model="smol", shape=shape)

    assert check_cache(a, b, model="smol", shape=shape).doubts == pairs.doubts == {Doubt.UNSTEADY}
    assert pairs.verdict_for("a") is Verdict.INCONCLUSIVE
