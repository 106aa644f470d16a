"""Whether the hardware that pools list bears out the boundaries that they claim."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from apps.catalog.boundaries import Boundary
from apps.catalog.models import Accelerator


@dataclass(frozen=True)
class Claim:
    pool: str
    boundary: Boundary
    accelerators: Sequence[Accelerator]


def conflicts(claims: Sequence[Claim]) -> list[str]:
    by_accelerator: dict[Accelerator, list[Claim]] = defaultdict(list)
    by_node: dict[str, set[str]] = defaultdict(set)
    for claim in claims:
        for accelerator in claim.accelerators:
            by_accelerator[accelerator].append(claim)
            by_node[accelerator.node.casefold()].add(claim.pool)

    found = [text for claim in claims for text in _unfounded(claim, by_accelerator, by_node)]
    for accelerator, users in by_accelerator.items():
        each = accelerator.slices_per_gpu
        if each is not None and len(users) > (slices := each * accelerator.count):
            found.append(f"{accelerator} has {slices} MIG slices, too few for {len(users)} pools.")
    return list(dict.fromkeys(found))


def _unfounded(
    claim: Claim, by_accelerator: dict[Accelerator, list[Claim]], by_node: dict[str, set[str]]
) -> Iterator[str]:
    if claim.boundary.isolates_hardware and not claim.accelerators:
        yield f"{claim.pool} claims the boundary “{claim.boundary.label}”, so it must list its accelerators."
    for accelerator in claim.accelerators:
        on_gpu = {other.pool for other in by_accelerator[accelerator]} - {claim.pool}
        on_host = by_node[accelerator.node.casefold()] - {claim.pool}
        if claim.boundary is Boundary.MIG_SLICE and not accelerator.mig_profile:
            yield f"{claim.pool} claims a MIG slice, but {accelerator} has no MIG profile."
        if claim.boundary is Boundary.OWN_GPU and on_gpu:
            yield f"{claim.pool} cannot have {accelerator} as its own while {_names(on_gpu)} lists it."
        if claim.boundary is Boundary.OWN_HOST and on_host:
            yield f"{claim.pool} cannot own {accelerator.node} while {_names(on_host)} is on it."


def _names(pools: set[str]) -> str:
    return ", ".join(sorted(pools))
