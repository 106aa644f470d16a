from datetime import timedelta
from random import Random

import pytest

from apps.monitoring import detectors
from apps.monitoring.detectors import HOUR, Behaviour, Cell
from apps.monitoring.load import Activity, coincidences
from apps.usage.histogram import Histogram
from tests.apps.usage.records import NOON


def times(median_ms, count):
    histogram, random = Histogram(), Random(1)
    for _ in range(count):
        histogram.add(median_ms * random.lognormvariate(0, 0.2))
    return histogram


def cell(hours_ago, median_ms, *, count=100, prompt=1000, kind="hit"):
    return Cell(NOON - hours_ago * HOUR, kind, count, count * prompt, times(median_ms, count))


USUAL = [cell(3, 200), cell(24, 200), cell(3, 900, kind="miss", count=30)]


def test_the_same_calls_taking_three_times_as_long_are_a_slowdown():
    assert detectors.slowdown([*USUAL, cell(1, 200, count=900), cell(0, 600)], NOON).title.startswith(
        "TTFT is 3.0 times"
    )


@pytest.mark.parametrize(
    "cells",
    [
        pytest.param([*USUAL, cell(0, 900, kind="miss")], id="a cold cache"),
        pytest.param([*USUAL, cell(0, 700, prompt=3500)], id="longer prompts"),
        pytest.param([*USUAL, cell(0, 250, count=5000)], id="a burst"),
        pytest.param([*USUAL, cell(0, 2000, count=5)], id="a few calls at night"),
        pytest.param([*USUAL, cell(0, 200, count=500), cell(0, 3000, kind="miss")], id="a minority of calls"),
        pytest.param([cell(0, 5000)], id="a new tenant"),
        pytest.param([cell(3, 10), cell(0, 40)], id="too little to notice"),
    ],
)
def test_what_is_no_slowdown(cells):
    assert detectors.slowdown(cells, NOON) is None


def test_an_objective_is_missed_only_beyond_chance():
    assert detectors.missed_objective([cell(0, 200, count=900), cell(0, 900)], NOON, 500)
    assert not detectors.missed_objective([cell(0, 200, count=27), cell(0, 900, count=3)], NOON, 500)


def test_a_quiet_tenant_s_objective_is_judged_over_more_hours_but_only_while_it_is_slow():
    slow = [cell(hours, 900, count=5) for hours in range(2, 6)]

    assert detectors.missed_objective([*slow, cell(0, 900, count=5)], NOON, 500)
    assert not detectors.missed_objective([*slow, cell(0, 100, count=5)], NOON, 500)
    assert not detectors.missed_objective(slow, NOON, 500)


@pytest.mark.parametrize(("minutes_ago", "missed"), [(-20, False), (50, False), (70, True)])
def test_the_hour_after_a_rotation_misses_no_objective(minutes_ago, missed):
    rotated_at = NOON - timedelta(minutes=minutes_ago)

    assert bool(detectors.missed_objective([cell(0, 900)], NOON, 500, rotated_at)) is missed


def history(behaviour, hours=48):
    return {NOON - ago * HOUR: behaviour for ago in range(1, hours + 1)}


CHAT = history(Behaviour(calls=500, clipped=1, prompt_tokens=1000, hit_tokens=200))
BATCH = Behaviour(calls=200, clipped=200)


@pytest.mark.parametrize("sign", ["clipped", "salted", "denied"])
def test_each_sign_is_enough_by_itself(sign):
    assert detectors.cache_probing(Behaviour(calls=200, **{sign: 40}), NOON, CHAT)


def test_steps_and_a_jump_in_hits_are_added_to_the_evidence():
    recent = Behaviour(calls=40, clipped=40, prompt_tokens=1000, hit_tokens=900)

    evidence = dict(detectors.cache_probing(recent, NOON, CHAT, range(300, 940, 16)).evidence)

    assert evidence["Lengths that grow in steps"] == "39 of 39 changes in length were rises"
    assert evidence["A jump in hit ratio"] == "90% of input tokens, against 20% usually"


@pytest.mark.parametrize(
    ("recent", "past"),
    [
        pytest.param(BATCH, {}, id="a new tenant"),
        pytest.param(Behaviour(calls=9000, clipped=9000), history(BATCH), id="a classifier, in a burst"),
        pytest.param(Behaviour(calls=50_000, clipped=120), CHAT, id="a burst of the usual mix"),
        pytest.param(BATCH, CHAT | {NOON - 24 * HOUR: BATCH, NOON - 48 * HOUR: BATCH}, id="a nightly batch"),
        pytest.param(Behaviour(calls=99, salted=99), history(Behaviour(calls=9, salted=9)), id="a client's own salt"),
        pytest.param(Behaviour(calls=99, prompt_tokens=9, hit_tokens=9), CHAT, id="a warm cache"),
    ],
)
def test_what_is_no_probing(recent, past):
    assert detectors.cache_probing(recent, NOON, past) is None


def test_one_earlier_probe_does_not_become_a_habit():
    assert detectors.cache_probing(BATCH, NOON, CHAT | {NOON - 24 * HOUR: BATCH})


def day(noon, *, tokens=20_000, median_ms=200):
    hours = {NOON - ago * HOUR: Activity(20, tokens, 0, times(median_ms, 20)) for ago in range(1, 9)}
    return hours | {NOON: Activity(20, noon[0], 0, times(noon[1], 20))}


def test_a_slow_hour_is_set_beside_the_neighbour_whose_share_rose():
    (found,) = coincidences({"slow": day((20_000, 800)), "busy": day((360_000, 200)), "calm": day((20_000, 200))})

    assert (found.slowed, found.busier, found.hours) == ("slow", "busy", [NOON])
    assert (found.usual_share, found.share) == pytest.approx((1 / 3, 0.9))


@pytest.mark.parametrize(
    ("own", "neighbour"),
    [
        pytest.param((80_000, 800), (900_000, 200), id="its own prompts grew"),
        pytest.param((20_000, 200), (900_000, 200), id="nobody was slow"),
        pytest.param((2000, 800), (20_000, 200), id="the neighbour did no more than usual"),
    ],
)
def test_what_is_no_crowding(own, neighbour):
    assert coincidences({"own": day(own), "neighbour": day(neighbour)}) == []
