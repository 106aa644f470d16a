import json
from collections import Counter

import pytest

from tenancy_probe.routes import CHAT
from tenancy_probe.samples import Arm
from tenancy_probe.timing import FALSE_ALARM_RATE, Outcome, Times, faster_p_value, judge_times
from tests.probe.false_alarms import simulate
from tests.support.shared import shared


def outcome(tests=1, **times):
    return judge_times(CHAT, Arm.OTHER_TENANT, Times(**times), tests=tests).outcome


def around(ms, spread=1.0, count=16):
    return [ms + spread * ((7 * index) % count - count / 2) / count for index in range(count)]


@pytest.mark.parametrize(
    ("tries", "repeat", "expected"),
    [
        (around(100)[::-1], around(20), Outcome.NO_ADVANTAGE),
        (around(150), around(20), Outcome.NO_ADVANTAGE),
        (around(20), around(20), Outcome.LEAK),
        (around(95), around(20), Outcome.LEAK),
        (around(100), around(100)[::-1], Outcome.NO_GAP),
        (around(100, spread=190), around(20), Outcome.TOO_NOISY),
        (around(100)[:12] + [20] * 4, around(20), Outcome.TOO_NOISY),
    ],
    ids=["alike", "slower", "a hit", "a small gain", "no control", "noise", "a hit in four"],
)
def test_finding_no_difference_is_not_enough_for_a_pass(tries, repeat, expected):
    assert outcome(cold=around(100), baseline=around(100), tries=tries, repeat=repeat) is expected


def test_nine_rounds_say_nothing_however_clean():
    assert outcome(cold=[100] * 9, baseline=[100] * 9, tries=[1] * 9, repeat=[1] * 9) is Outcome.TOO_FEW


def test_the_threshold_is_divided_among_the_tests_and_a_leak_that_misses_it_does_not_pass():
    slow, fast = around(100, count=10), around(20, count=10)
    times = {"cold": slow, "baseline": slow, "tries": fast, "repeat": fast}

    assert outcome(tests=1, **times) is Outcome.LEAK
    assert outcome(tests=24, **times) is Outcome.TOO_NOISY


def test_false_alarms_in_a_seeded_simulation_stay_under_the_threshold():
    timings = simulate(runs=300, noise=0.3, leak=False)

    assert Outcome.LEAK not in {each.outcome for each in timings}
    # The real threshold is too small to measure in a quick test, so a looser one shows that p-values are honest.
    assert 0.01 < sum(each.p_value < 0.05 for each in timings) / len(timings) <= 0.05


def test_a_leak_in_a_seeded_simulation_never_passes_however_noisy():
    outcomes = {noise: Counter(each.outcome for each in simulate(60, noise, leak=True)) for noise in (0.1, 0.6)}

    assert outcomes[0.1] == {Outcome.LEAK: 60}
    assert Outcome.NO_ADVANTAGE not in outcomes[0.6]


@pytest.mark.shared_data
def test_the_test_agrees_with_all_31_published_audits():
    audits = [json.loads(line) for line in shared("data/timings/audits.jsonl").read_text().splitlines()]

    ours = [faster_p_value(audit["primed_s"], audit["cold_s"]) for audit in audits]

    assert ours == pytest.approx([audit["published_p"] for audit in audits], rel=1e-6, abs=0)
    assert (len(ours), sum(p < 1e-8 for p in ours)) == (31, 13)
    # Our own threshold, for 31 tests in one run, picks the same leaks.
    assert [p < FALSE_ALARM_RATE / 31 for p in ours] == [audit["published_p"] < 1e-8 for audit in audits]


@pytest.mark.shared_data
@pytest.mark.parametrize(
    ("load", "tokens", "sound", "leaking"),
    [
        ("quiet", "1000", Outcome.NO_ADVANTAGE, Outcome.LEAK),
        ("quiet", "256", Outcome.NO_ADVANTAGE, Outcome.LEAK),
        ("busy", "1000", Outcome.NO_ADVANTAGE, Outcome.LEAK),
        ("quiet", "64", Outcome.NO_GAP, Outcome.NO_GAP),  # Shorter than a block.
        ("busy", "64", Outcome.NO_GAP, Outcome.NO_GAP),
    ],
)
def test_times_recorded_on_real_vllm_are_judged_rightly(load, tokens, sound, leaking):
    recorded = json.loads(shared(f"data/timings/vllm-cpu-{load}.json").read_text())[tokens]
    ms = {arm: [request["ttft"] for request in requests] for arm, requests in recorded.items()}
    # "none" is a first request with no salt, and "none2" the same again.
    common = {"cold": ms["cold"], "repeat": ms["same"], "baseline": ms["none"]}

    assert outcome(tries=ms["diff"], **common) is sound
    assert outcome(tries=ms["none2"], **common) is leaking
