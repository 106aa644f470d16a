"""Which rounds a cache check runs. It is settled by the settings and by where counts are missing, never by a time."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tenancy_probe.routes import CHAT, COUNTED_ROUTES, ROUTES, TIMED_ROUTES
from tenancy_probe.samples import Arm
from tenancy_probe.timing import DEFAULT_SAMPLES

ARMS = tuple(Arm)
# The accepted chance that a prompt has not reached the replica which a random balancer picks next.
UNREACHED = 0.002

Cell = tuple[str, Arm]


@dataclass(frozen=True)
class Plan:
    routes: Sequence[str]
    arms: Sequence[Arm]
    trials: int
    timing_samples: int | None
    replicas: int

    def __post_init__(self) -> None:
        if not self.routes or not set(self.routes) <= set(ROUTES):
            raise ValueError(f"The cache check needs one or more of the routes {', '.join(ROUTES)}; got {self.routes}.")
        if not self.arms:
            raise ValueError("The cache check needs at least one arm, and the arm for a lost salt needs the engine.")
        if self.trials < 1:
            raise ValueError(f"The cache check needs at least one trial; got {self.trials}.")
        if self.timing_samples is not None and self.timing_samples < 0:
            raise ValueError(f"The number of timing samples cannot be negative; got {self.timing_samples}.")
        if self.replicas < 1:
            raise ValueError(f"The number of replicas must be 1 or more; got {self.replicas}.")

    @classmethod
    def of(
        cls,
        routes: Sequence[str],
        arms: Collection[Arm],
        with_engine: bool,
        trials: int,
        timing_samples: int | None,
        replicas: int,
    ) -> "Plan":
        possible = [arm for arm in Arm if arm in arms and (with_engine or arm is not Arm.LOST_SALT)]
        return cls(list(dict.fromkeys(routes)), possible, trials, timing_samples, replicas)

    @property
    def timed_trials(self) -> int:
        return DEFAULT_SAMPLES if self.timing_samples is None else self.timing_samples

    @property
    def spreads(self) -> int:
        """How many more times the tenant sends each prompt, so that every replica holds it."""
        return math.ceil(math.log(UNREACHED, 1 - 1 / self.replicas)) - 1 if self.replicas > 1 else 0

    @property
    def counted(self) -> list[Cell]:
        # With timing off these run on every route, so that one which has no counts is reported and not skipped.
        routes = [route for route in self.routes if route in COUNTED_ROUTES or not self.timed_trials]
        return list(itertools.product(routes, self.arms))

    def timed(self, uncounted: Collection[Cell]) -> list[Cell]:
        """Every arm that has no counts, and the first arm of each other route if a second opinion is wanted."""
        return [
            (route, arm)
            for route, arm in itertools.product(self.routes, self.arms)
            if route in TIMED_ROUTES or (route, arm) in uncounted or (self.timing_samples and arm is self.arms[0])
        ]


def planned_requests(
    *,
    routes: Sequence[str] = (CHAT,),
    arms: Collection[Arm] = ARMS,
    with_engine: bool = False,
    trials: int = 3,
    timing_samples: int | None = None,
    replicas: int = 1,
    counts: bool = True,
) -> int:
    """How many requests check_cache sends if none is refused. `counts` is whether the engine reports them."""
    plan = Plan.of(routes, arms, with_engine, trials, timing_samples, replicas)
    timed = plan.timed(uncounted=() if counts else plan.counted)
    return len(plan.counted) * trials * (3 + plan.spreads) + len(timed) * plan.timed_trials * (4 + plan.spreads)
