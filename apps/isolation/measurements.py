"""The raw evidence of a run, as it is stored. It has counts and times, and no prompt, key or salt."""

import msgspec

from tenancy_probe.matrix import Matrix
from tenancy_probe.samples import Sample
from tenancy_probe.timing import Timing


class Measurement(msgspec.Struct, frozen=True, omit_defaults=True):
    """One stage of the cache check, for one model on one route of one replica."""

    endpoint: str
    model: str
    route: str
    samples: list[Sample]
    matrix: Matrix | None = None
    timings: list[Timing] = []
    leak_rate_bound: float | None = None
    # Of the engine alone, with throwaway salts.
    direct: bool = False
