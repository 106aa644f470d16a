"""Which rounds a cache check runs. It is settled by the settings and by where counts are missing, never by a time."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from tenancy_probe.routes import CHAT, COUNTED_ROUTES, ROUTES, TIMED_ROUTES
from tenancy_probe.samples import Arm
from tenancy_probe.shape import MEASURING_REQUESTS, CacheShape
from tenancy_probe.timing import DEFAULT_SAMPLES, rounds_for

ARMS = tuple(Arm)
# Long prompts are dear, and what they alone find is not a matter of chance.
TRIALS_TO_A_LONG_ONE = 10

Cell = tuple[str, Arm]


@dataclass(frozen=True)
class Plan:
    routes: Sequence[str]
    arms: Sequence[Arm]
    trials: int
    timing_samples: int | None
    shape: CacheShape

    def __post_init__(self) -> None:
        if not self.routes or not set(self.routes) <= set(ROUTES):
            raise ValueError(f"The cache check needs one or more of the routes {', '.join(ROUTES)}; got {self.routes}.")
        if not self.arms:
            raise ValueError("The cache check needs at least one arm, and the arm for a lost salt needs the engine.")
        if self.trials < 1:
            raise ValueError(f"The cache check needs at least one trial; got {self.trials}.")
        if self.timing_samples is not None and self.timing_samples < 0:
            raise ValueError(f"The number of timing samples cannot be negative; got {self.timing_samples}.")

    @classmethod
    def of(
        cls,
        routes: Sequence[str],
        arms: Collection[Arm],
        with_engine: bool,
        trials: int,
        timing_samples: int | None,
        shape: CacheShape,
    ) -> "Plan":
        possible = [arm for arm in Arm if arm in arms and (with_engine or arm is not Arm.LOST_SALT)]
        return cls(list(dict.fromkeys(routes)), possible, trials, timing_samples, shape)

    def meeting_every_replica(self) -> "Plan":
        """A neighbour can try each prompt once only, so behind a balancer it may take more trials."""
        cells = sum(route in COUNTED_ROUTES for route, _ in self.counted) if self.shape.counts else 0
        return replace(self, trials=max(self.trials, math.ceil(self.shape.tries / cells))) if cells else self

    @property
    def long_trials(self) -> int:
        return math.ceil(self.trials / TRIALS_TO_A_LONG_ONE)

    def timed_trials(self, route: str) -> int:
        samples = DEFAULT_SAMPLES if self.timing_samples is None else self.timing_samples
        return rounds_for(samples, self.shape.on(route).replicas)

    def timed_words(self, route: str, arm: Arm) -> int:
        """With no counts there are no long rounds, so one arm is timed at that length."""
        first = (route, arm) == (self.routes[0], self.arms[0])
        return self.shape.long_words if first and not self.shape.counts else self.shape.timed_words

    @property
    def counted(self) -> list[Cell]:
        # With timing off these run on every route, so that one which has no counts is reported and not skipped.
        routes = [route for route in self.routes if route in COUNTED_ROUTES or self.timing_samples == 0]
        return list(itertools.product(routes, self.arms))

    @property
    def long(self) -> list[Cell]:
        if not self.shape.counts or self.shape.long_words <= self.shape.short_words:
            return []
        arms = [arm for arm in self.arms if arm in (self.arms[0], Arm.LOST_SALT)]
        return [(route, arm) for route, arm in self.counted if route in COUNTED_ROUTES and arm in arms]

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
    shape: CacheShape | None = None,
    long: bool = True,
) -> int:
    """How many requests check_cache sends if none is refused. Behind a balancer it sends a few less.

    With no `shape` this is for a plain engine, and `counts` is whether that reports them.
    """
    counts = counts and any(route in COUNTED_ROUTES for route in routes)
    measures = shape is None
    shape = (shape or CacheShape.plain(counts=counts)).behind(replicas)
    plan = Plan.of(routes, arms, with_engine, trials, timing_samples, shape)
    plan, requests = (plan.meeting_every_replica(), MEASURING_REQUESTS[counts]) if measures else (plan, 0)
    for route, _ in plan.counted:
        requests += plan.trials * (shape.on(route).most_sends(shape.short_words) + 2)
    for route, _ in plan.long if long else ():
        requests += plan.long_trials * (shape.on(route).most_sends(shape.long_words) + 2)
    for route, arm in plan.timed(uncounted=() if counts and shape.counts else plan.counted):
        requests += plan.timed_trials(route) * (shape.on(route).most_sends(plan.timed_words(route, arm)) + 3)
    return requests
