"""The raw evidence of a cache check, and what one round of it shows."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

import msgspec

from tenancy_probe.prompts import reaches_random_words


class Arm(StrEnum):
    OTHER_TENANT = "other_tenant"
    DECOY_SALT = "decoy_salt"
    NULL_SALT = "null_salt"
    LOST_SALT = "lost_salt"


class Step(StrEnum):
    COLD = "cold"  # The tenant sends a fresh prompt, which must miss.
    TRY = "try"  # Someone else sends it. A hit is a leak.
    REPEAT = "repeat"  # The tenant sends it again, which must hit: the entry was there to be found.


class Sample(msgspec.Struct, frozen=True):
    """One request. A count is None when the reply did not give it."""

    trial: int
    route: str
    arm: Arm
    step: Step
    caller: str
    prompt_words: int
    prompt_tokens: int | None
    cached_tokens: int | None
    ms: float
    refusal: str | None = None

    @property
    def hit(self) -> bool | None:
        if self.cached_tokens is None or self.prompt_tokens is None:
            return None
        return reaches_random_words(self.cached_tokens, self.prompt_tokens, self.prompt_words)

    @property
    def wholly_cached(self) -> bool:
        # The last token is computed in any case.
        return bool(self.hit) and (self.cached_tokens or 0) >= (self.prompt_tokens or 0) - 1


class Doubt(Enum):
    """Why a round could have missed a leak."""

    REFUSED = auto()
    CUT_SHORT = auto()
    COLD_HIT = auto()
    NO_COUNTS = auto()
    REPEAT_MISSED = auto()


@dataclass(frozen=True)
class Round:
    """The requests that share one prompt: one arm of one trial on one route."""

    route: str
    arm: Arm
    samples: dict[Step, Sample]

    def hit(self, step: Step) -> bool | None:
        return self.samples[step].hit if step in self.samples else None

    @property
    def leaked(self) -> bool:
        if not self.hit(Step.TRY):
            return False
        if self.hit(Step.COLD) is None:
            # With no cold count, only a partial hit rules out an engine that calls every token cached.
            return not self.samples[Step.TRY].wholly_cached
        return not self.hit(Step.COLD)

    @property
    def refused(self) -> Sample | None:
        return next((sample for sample in self.samples.values() if sample.refusal), None)

    @property
    def doubt(self) -> Doubt | None:
        if self.refused:
            return Doubt.REFUSED
        if len(self.samples) < len(Step):
            return Doubt.CUT_SHORT
        if self.hit(Step.COLD):
            return Doubt.COLD_HIT
        if any(sample.hit is None for sample in self.samples.values()):
            return Doubt.NO_COUNTS
        return None if self.hit(Step.REPEAT) else Doubt.REPEAT_MISSED


def rounds_of(samples: Iterable[Sample]) -> list[Round]:
    grouped: defaultdict[tuple[int, str, Arm], dict[Step, Sample]] = defaultdict(dict)
    for sample in samples:
        grouped[sample.trial, sample.route, sample.arm][sample.step] = sample
    return [Round(route, arm, steps) for (_, route, arm), steps in grouped.items()]
