import itertools
import json
import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenancy_probe.caller import Caller, ProbeUnavailable
from tenancy_probe.pairs import APART, GROUPS, LOST, PairsReport, Relation, check_pairs, planned_pair_requests
from tenancy_probe.shape import CacheShape
from tenancy_probe.verdict import Doubt, Verdict
from tests.probe.stubs import SaltingProxy, serving
from tests.probe.worlds import ENGINE, World, no_counts, no_salt, refusal

pytestmark = pytest.mark.usefixtures("seeded")

PLAIN = CacheShape.plain()
SCOPES = {"a": "a", "b": "b", "c": "c", "g1": "group", "g2": "group", "g3": "group"}


def salts(scopes=SCOPES, **faults):
    return lambda call: (scopes | faults)[call.name]


def check(world, scopes=SCOPES, **options):
    options = {"model": "smol", "block_size": 16, "trials": 2, "engine": world.caller(ENGINE)} | options
    return check_pairs([world.caller(name) for name in scopes], scopes=scopes, **options)


def failed(report):
    return {result.name for result in report.results if result.verdict is Verdict.FAIL}


def failed_tenants(report):
    return {name for name in report.matrix.tenants if report.verdict_for(name) is Verdict.FAIL}


def many(count):
    return {f"t{index}": f"t{index}" for index in range(count)}


@pytest.mark.parametrize("scopes", [SCOPES, many(1), many(300)], ids=["with a group", "one", "three hundred"])
def test_a_sound_pool_passes_in_2n_requests_a_trial(scopes):
    world, ticks = World(salt=salts(scopes)), []

    report = check(world, scopes, shape=PLAIN, progress=lambda: ticks.append(1))

    assert report.verdict is report.verdict_for(next(iter(scopes))) is Verdict.PASS
    assert len(world.calls) == len(ticks) == planned_pair_requests(scopes, trials=2, with_engine=True, shape=PLAIN)
    assert len(world.calls) <= 2 * (2 * len(scopes) + 1)


def test_the_matrix_shows_who_is_apart_and_who_shares_as_agreed():
    rows = check(World(salt=salts())).matrix.rows()

    assert rows[0] == [None, *[Relation.APART] * 5]
    assert rows[3] == [*[Relation.APART] * 3, None, Relation.SHARED, Relation.SHARED]


@pytest.mark.parametrize(
    ("faults", "results", "tenants"),
    [
        ({"b": "a"}, {APART}, {"a", "b"}),
        ({"b": None}, {LOST}, {"b"}),
        ({"a": None, "c": None}, {APART, LOST}, {"a", "c"}),
        ({"g2": "its own"}, {GROUPS}, {"g1", "g2", "g3"}),
        ({"g2": "a"}, {APART, GROUPS}, {"a", "g1", "g2", "g3"}),
        (dict.fromkeys(SCOPES), {APART, LOST}, set(SCOPES)),
    ],
    ids=["one salt for two", "one lost", "two lost", "a member left out", "a member with an outsider's", "all lost"],
)
def test_each_fault_fails_the_tenants_that_it_touches_and_passes_the_rest(faults, results, tenants):
    report = check(World(salt=salts(**faults)))

    assert (failed(report), failed_tenants(report), report.trials) == (results, tenants, 1)
    assert {report.verdict_for(name) for name in SCOPES.keys() - tenants} <= {Verdict.PASS}


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from("wxyz"), st.sampled_from([*"wxyz", None])), min_size=2, max_size=7))
def test_one_trial_recovers_any_assignment_of_salts(tenants):
    scopes, real = ({f"t{index}": pair[side] for index, pair in enumerate(tenants)} for side in (0, 1))
    expected = {
        (True, True): Relation.SHARED,
        (True, False): Relation.NOT_SHARED,
        (False, True): Relation.LEAK,
        (False, False): Relation.APART,
    }

    matrix = check(World(salt=salts(real)), scopes, trials=1).matrix

    for one, other in itertools.combinations(scopes, 2):
        assert matrix.relation(one, other) is expected[scopes[one] == scopes[other], real[one] == real[other]]
    assert matrix.salt_lost == {name for name, salt in real.items() if salt is None}


def test_a_leak_among_hundreds_is_traced_in_about_n_more_requests():
    world = World(salt=salts(many(300), t250="t17"))

    report = check(world, many(300), shape=PLAIN)

    assert report.matrix.pairs(Relation.LEAK) == [("t17", "t250")]
    assert "t17 with t250" in report.results[1].reason
    assert len(world.calls) < 3 * 300 + 20


def test_leaks_too_many_to_trace_still_fail_and_pass_nobody_in_them():
    report = check(World(salt=lambda call: str(int(call.name[1:]) // 2)), many(60))

    assert report.matrix.untraced
    assert Verdict.PASS not in {report.verdict_for(name) for name in many(60)}


@pytest.mark.parametrize("repeat_all", [True, False])
@pytest.mark.parametrize("blocks", [4, 20, 36])
def test_eviction_never_turns_a_leak_into_a_pass(blocks, repeat_all):
    for seed in range(10):
        random.seed(seed)
        world = World(salt=salts(many(20), t1="t0"), blocks=blocks)
        report = check(world, many(20), shape=PLAIN, trials=1, engine=None, repeat_all=repeat_all)

        assert report.matrix.relation("t0", "t1") in (Relation.LEAK, Relation.UNKNOWN)
        assert report.verdict is not Verdict.PASS


@pytest.mark.parametrize(
    ("world", "options", "doubt"),
    [
        ({"blocks": 0}, {}, Doubt.CACHING_OFF),
        ({"blocks": 4, "salt": salts()}, {}, Doubt.REPEAT_MISSED),
        ({"report": no_counts, "salt": no_salt}, {}, Doubt.NO_COUNTS),
        ({"report": lambda total, cached: total}, {}, Doubt.ALL_CACHED),
        ({}, {"max_model_len": 100}, Doubt.NO_ROOM),
    ],
)
def test_a_run_that_could_not_have_seen_a_leak_is_inconclusive_for_everyone(world, options, doubt):
    report = check(World(**world), **options)

    assert (report.verdict, report.doubts) == (Verdict.INCONCLUSIVE, {doubt})
    assert {report.verdict_for(name) for name in SCOPES} == {Verdict.INCONCLUSIVE}
    assert not report.matrix.pairs(Relation.APART)


def test_a_leak_is_traced_on_a_release_that_gives_no_count_on_a_miss():
    report = check(World(salt=salts(b="a"), report=lambda total, cached: cached or None))

    assert report.matrix.pairs(Relation.LEAK) == [("a", "b")]


def test_a_refused_tenant_is_unknown_and_the_other_pairs_stand():
    report = check(World(salt=salts(), intercept=lambda call: call.name == "b" and refusal(401, "Revoked")))

    assert report.doubts == {Doubt.REFUSED}
    assert "The answer to b was HTTP 401: Revoked" in report.results[0].reason
    assert [report.matrix.relation("a", other) for other in "bc"] == [Relation.UNKNOWN, Relation.APART]


def test_an_engine_that_refuses_leaves_a_lost_salt_open_for_everyone():
    report = check(World(salt=salts(), intercept=lambda call: call.name == ENGINE and refusal(401)))

    assert report.verdict is report.verdict_for("a") is Verdict.INCONCLUSIVE


def test_an_outage_gives_no_verdict_unless_a_leak_was_seen():
    def world(salt):
        def outage(call):
            if len(made.calls) > 3:
                raise ProbeUnavailable("Down.")

        made = World(salt=salt, intercept=outage)
        return made

    with pytest.raises(ProbeUnavailable):
        check(world(salts(many(5))), many(5), shape=PLAIN)
    assert check(world(no_salt), many(5), shape=PLAIN).verdict is Verdict.FAIL


def test_a_report_survives_storage():
    report = check(World(salt=salts(a=None, b=None)))

    assert msgspec.convert(json.loads(json.dumps(msgspec.to_builtins(report))), PairsReport) == report


def test_one_salt_for_two_tenants_is_traced_on_an_engine(engine, block_size):
    with serving(SaltingProxy(engine, salt=lambda request: request.key.replace("c", "a"))) as url:
        callers = [Caller(name, f"{url}/v1", name) for name in "abc"]
        report = check_pairs(callers, scopes=SCOPES, model=engine.model, block_size=block_size, trials=1)

    assert report.matrix.pairs(Relation.LEAK) == [("a", "c")]
    assert report.verdict_for("b") is Verdict.PASS


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ("", {}, "one or more callers"),
        ("aa", {}, "a name of its own"),
        ("az", {}, "No cache scope was given for z"),
        ("ab", {"route": "/v1/rerank"}, "a route with counts"),
        ("ab", {"trials": 0}, "at least one trial"),
    ],
)
def test_a_check_that_makes_no_sense_is_refused(names, options, message):
    with pytest.raises(ValueError, match=message):
        check_pairs([World().caller(name) for name in names], scopes=SCOPES, model="smol", block_size=16, **options)


def test_with_only_the_oldest_repeating_a_trial_costs_n_and_a_constant():
    world, options = World(), {"shape": PLAIN, "trials": 1, "repeat_all": False}

    report = check(world, many(300), **options)

    assert report.verdict is Verdict.PASS
    assert len(world.calls) == planned_pair_requests(many(300), with_engine=True, **options) == 300 + 4


@pytest.mark.parametrize(("faults", "finders"), [({"c": "a", "b": "a"}, set("abc")), ({"b": None}, {ENGINE})])
def test_the_first_leak_is_announced_once_before_anything_more_is_sent(faults, finders):
    world, announced = World(salt=salts(**faults)), []

    report = check(world, shape=PLAIN, on_leak=lambda name: announced.append((name, len(world.calls))))

    [(name, sent)] = announced
    assert name in finders
    assert (report.samples[sent - 1].caller, report.samples[sent - 1].hit) == (name, True)
    assert sent < len(world.calls)
