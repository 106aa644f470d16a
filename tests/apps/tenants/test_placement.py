"""The policy is pure, so none of this touches the database."""

import random
from dataclasses import replace
from datetime import date, timedelta

import pytest

from apps.catalog.boundaries import Boundary
from apps.catalog.models import DataClass, ServedModel
from apps.tenants.placement import Applicant, Place, Rule, reasons_against, reasons_against_sharing

SHARED, PROCESS, MIG, GPU, HOST = Boundary
TODAY = date(2030, 6, 1)
NAMES = {"b": "Neighbour B", "c": "Neighbour C", "d": "Neighbour D"}


def sensitivity(rank=20, weakest=SHARED, **fields):
    return DataClass(slug=f"rank-{rank}", name=f"Rank {rank}", rank=rank, weakest_boundary=weakest, **fields)


def rules(data_class=None, *, model=None, untrusted=False, kept_from=(), **place):
    applicant = Applicant("a", data_class or sensitivity(), untrusted, frozenset(kept_from))
    model = model or ServedModel(name="smol", cleared_for=sensitivity(40))
    place = Place(**{"boundary": SHARED, "models": frozenset({"smol"})} | place)
    return {reason.rule for reason in reasons_against(applicant, model, place, TODAY)}


@pytest.mark.parametrize(
    ("weakest", "permitted"),
    [
        (SHARED, {SHARED, PROCESS, MIG, GPU, HOST}),
        (PROCESS, {PROCESS, MIG, GPU, HOST}),
        (MIG, {MIG, GPU, HOST}),
        (GPU, {GPU, HOST}),
        (HOST, {HOST}),
    ],
)
@pytest.mark.parametrize("tee", [False, True])
def test_a_class_takes_its_boundary_or_a_stronger_one_and_a_tee_is_no_substitute(weakest, permitted, tee):
    found = {boundary: rules(sensitivity(weakest=weakest), boundary=boundary, tee=tee) for boundary in Boundary}

    assert found == {boundary: set() if boundary in permitted else {Rule.WEAK_BOUNDARY} for boundary in Boundary}


@pytest.mark.parametrize("boundary", Boundary)
def test_no_boundary_is_a_substitute_for_a_tee(boundary):
    assert rules(sensitivity(needs_tee=True), boundary=boundary) == {Rule.NO_TEE}
    assert rules(sensitivity(needs_tee=True), boundary=boundary, tee=True) == set()


@pytest.mark.parametrize(
    ("boundary", "tee", "permitted"),
    [
        pytest.param(SHARED, False, False, id="salts"),
        pytest.param(SHARED, True, False, id="one process in a TEE"),
        pytest.param(PROCESS, False, False, id="time-slicing"),
        pytest.param(PROCESS, True, True, id="own TEE"),
        (MIG, False, True),
        (GPU, False, True),
        (HOST, False, True),
    ],
)
def test_an_untrusted_tenant_needs_hardware_between_it_and_others(boundary, tee, permitted):
    assert rules(untrusted=True, boundary=boundary, tee=tee) == (set() if permitted else {Rule.UNTRUSTED})


@pytest.mark.parametrize("boundary", [PROCESS, MIG, GPU, HOST])
def test_any_pool_but_a_shared_one_takes_a_single_tenant(boundary):
    assert rules(boundary=boundary, occupants={"a": "Itself"}) == set()
    assert rules(boundary=boundary, occupants={"b": "B"}) == {Rule.DEDICATED}
    assert rules(boundary=boundary, occupants={"a": "Itself", "b": "B"}) == {Rule.DEDICATED}


@pytest.mark.parametrize(
    ("situation", "expected"),
    [
        ({"occupants": NAMES}, set()),
        ({"occupants": NAMES, "kept_from": ["c"]}, {Rule.KEPT_APART}),
        ({"occupants": NAMES, "kept_from": ["elsewhere"]}, set()),
        ({"occupants": NAMES, "untrusted_occupants": frozenset("b")}, {Rule.UNTRUSTED_NEIGHBOUR}),
        ({"models": frozenset({"other"})}, {Rule.NOT_SERVED}),
        ({"engine_faults": {"too_old": "Too old."}}, {Rule.UNSAFE_ENGINE}),
    ],
)
def test_neighbours_and_engines_of_a_shared_pool(situation, expected):
    assert rules(**situation) == expected


@pytest.mark.parametrize(
    ("cleared", "retires_on", "expected"),
    [
        (None, None, {Rule.MODEL_NOT_CLEARED}),
        (19, None, {Rule.MODEL_NOT_CLEARED}),
        (20, None, set()),
        (20, TODAY + timedelta(days=1), set()),
        (20, TODAY, {Rule.MODEL_RETIRED}),
    ],
)
def test_a_model_must_be_cleared_and_not_retired(cleared, retires_on, expected):
    model = ServedModel(name="smol", cleared_for=cleared and sensitivity(cleared), retires_on=retires_on)

    assert rules(model=model) == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, set()),
        ({"data_class": sensitivity()}, {Rule.MAY_NOT_SHARE}),
        ({"untrusted": True}, {Rule.UNTRUSTED}),
        ({"split_cache": True}, {Rule.SPLIT_CACHE}),
        ({"cache_kept_from": frozenset("b")}, {Rule.CACHE_KEPT_APART}),
        ({"cache_kept_from": frozenset("z")}, set()),
    ],
)
def test_who_may_share_a_cache(fields, expected):
    applicant = Applicant("a", **{"data_class": sensitivity(may_share_cache=True)} | fields)

    assert {reason.rule for reason in reasons_against_sharing(applicant, NAMES)} == expected


def situations(seed):
    """Random applicants, models and pools."""
    chance = random.Random(seed)

    def some(slugs):
        return frozenset(slug for slug in slugs if chance.random() < 0.3)

    for _ in range(500):
        weakest, boundary = chance.choices(list(Boundary), weights=[3, 1, 1, 1, 1], k=2)
        data_class = sensitivity(chance.choice([10, 20, 30]), weakest, needs_tee=chance.random() < 0.2)
        occupants = {slug: NAMES[slug] for slug in sorted(some(NAMES))}
        yield (
            Applicant("a", data_class, chance.random() < 0.3, some(NAMES)),
            ServedModel(name="smol", cleared_for=sensitivity(chance.choice([20, 30]))),
            Place(boundary, frozenset({"smol"}), chance.random() < 0.4, {}, occupants, some(occupants)),
        )


def marks(applicant, model, place):
    return {(each.rule, mark) for each in reasons_against(applicant, model, place, TODAY) for mark in each.extent}


@pytest.mark.parametrize("seed", range(3))
def test_whatever_is_permitted_keeps_every_promise(seed):
    permitted = [each for each in situations(seed) if not reasons_against(*each, TODAY)]

    assert len(permitted) > 30
    for applicant, model, place in permitted:
        data_class = applicant.data_class
        assert list(Boundary).index(place.boundary) >= list(Boundary).index(data_class.weakest_boundary)
        assert model.cleared_for.rank >= data_class.rank
        assert place.tee or not data_class.needs_tee
        assert (
            not applicant.untrusted
            or place.boundary in (MIG, GPU, HOST)
            or (place.boundary, place.tee) == (PROCESS, True)
        )
        if place.occupants:
            assert place.boundary is SHARED
            assert not applicant.untrusted
            assert not place.untrusted_occupants
            assert not applicant.kept_from & set(place.occupants)


@pytest.mark.parametrize("seed", range(3))
def test_a_better_pool_never_makes_a_breach_new_or_worse(seed):
    for applicant, model, place in situations(seed):
        empty = replace(place, occupants={}, untrusted_occupants=frozenset())
        stronger = [replace(empty, boundary=each) for each in Boundary if each.strength > place.boundary.strength]
        for better in (empty, replace(place, tee=True), *stronger):
            assert marks(applicant, model, better) <= marks(applicant, model, place)


@pytest.mark.parametrize("seed", range(3))
def test_what_an_owner_reads_names_no_neighbour(seed):
    reasons = [reason for each in situations(seed) for reason in reasons_against(*each, TODAY)]

    assert any("Neighbour" in reason.with_neighbours for reason in reasons)
    assert not any("Neighbour" in reason.text for reason in reasons)
