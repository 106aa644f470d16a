import random
from itertools import combinations, count

import pytest

from apps.catalog.boundaries import Boundary
from apps.catalog.hardware import Claim, conflicts
from apps.catalog.models import Accelerator

SHARED, PROCESS, MIG, GPU, HOST = Boundary
_numbers = count(1)


def gpus(node="node-1", profile="", *, count=1, memory_gb=80):
    number = next(_numbers)
    return Accelerator(number, name=f"gpu-{number}", node=node, count=count, memory_gb=memory_gb, mig_profile=profile)


FIRST, SECOND, SLICED, SHOUTED, ELSEWHERE = gpus(), gpus(), gpus(profile="3g.40gb"), gpus("NODE-1"), gpus("node-2")


@pytest.mark.parametrize(
    ("pools", "conflict"),
    [
        ([(SHARED, []), (PROCESS, [])], None),
        ([(SHARED, [FIRST]), (PROCESS, [FIRST]), (PROCESS, [FIRST])], None),
        ([(MIG, [SLICED]), (SHARED, [SLICED])], None),
        ([(GPU, [FIRST]), (GPU, [SECOND])], None),
        ([(HOST, [FIRST, SECOND]), (SHARED, [ELSEWHERE])], None),
        ([(MIG, [])], "must list its accelerators"),
        ([(GPU, [])], "must list its accelerators"),
        ([(HOST, [])], "must list its accelerators"),
        pytest.param([(MIG, [FIRST])], "has no MIG profile", id="time-slicing is no slice"),
        ([(MIG, [SLICED, FIRST])], "has no MIG profile"),
        ([(GPU, [FIRST]), (PROCESS, [FIRST])], "as its own while pool-1 lists it"),
        ([(GPU, [SLICED]), (MIG, [SLICED])], "as its own while pool-1 lists it"),
        ([(HOST, [FIRST]), (GPU, [SECOND])], "cannot own node-1 while pool-1 is on it"),
        ([(HOST, [FIRST]), (SHARED, [SHOUTED])], "cannot own node-1 while pool-1 is on it"),
    ],
)
def test_a_claim_must_be_borne_out(pools, conflict):
    found = conflicts([Claim(f"pool-{number}", *pool) for number, pool in enumerate(pools)])

    assert [conflict in text for text in found] == ([True] if conflict else [])


@pytest.mark.parametrize(
    ("profile", "memory_gb", "number", "slices"),
    [
        ("1g.10gb", 80, 1, 7),
        ("1g.10gb", 80, 2, 14),
        ("1g.20gb", 80, 1, 4),
        ("2g.20gb", 80, 1, 3),
        ("3g.40gb", 80, 1, 2),
        ("3g.71gb", 141, 1, 2),
        ("4g.40gb", 80, 1, 1),
        ("7g.80gb", 80, 1, 1),
        ("1g.6gb", 24, 1, 4),
    ],
)
def test_a_gpu_has_only_so_many_slices(profile, memory_gb, number, slices):
    accelerator = gpus(profile=profile, count=number, memory_gb=memory_gb)
    claims = [Claim(f"pool-{each}", MIG, [accelerator]) for each in range(slices + 1)]

    assert conflicts(claims[:-1]) == []
    assert conflicts(claims) == [f"{accelerator} has {slices} MIG slices, too few for {slices + 1} pools."]


@pytest.mark.parametrize("seed", range(3))
def test_claims_that_pass_overlap_only_as_their_boundaries_allow_in_any_order(seed):
    chance = random.Random(seed)
    fleet = [gpus(f"node-{each % 4}", chance.choice(["", "1g.10gb", "3g.40gb"])) for each in range(8)]
    passed = 0
    for _ in range(400):
        claims = [
            Claim(name, chance.choice(list(Boundary)), chance.sample(fleet, chance.randint(1, 2))) for name in "abc"
        ]
        assert set(conflicts(claims)) == set(conflicts(claims[::-1]))
        if conflicts(claims):
            continue
        passed += 1
        for one, other in combinations(claims, 2):
            if HOST in (one.boundary, other.boundary):
                assert not {each.node for each in one.accelerators} & {each.node for each in other.accelerators}
            if GPU in (one.boundary, other.boundary):
                assert not set(one.accelerators) & set(other.accelerators)
        assert all(each.mig_profile for claim in claims if claim.boundary is MIG for each in claim.accelerators)
    assert passed > 20
