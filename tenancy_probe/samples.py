"""The raw evidence of a cache check, and what one round of it shows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec

from tenancy_probe.caller import Caller, Progress
from tenancy_probe.prompts import reaches_random_words, with_new_ending
from tenancy_probe.verdict import Doubt


class Arm(StrEnum):
    OTHER_TENANT = "other_tenant"
    DECOY_SALT = "decoy_salt"
    NULL_SALT = "null_salt"
    LOST_SALT = "lost_salt"


CLIENT_SALT_ARMS = (Arm.DECOY_SALT, Arm.NULL_SALT)


class Step(StrEnum):
    COLD = "cold"  # The tenant sends a fresh prompt, which must miss.
    SPREAD = "spread"  # The tenant sends it again, where once does not leave it for others to find.
    TRY = "try"  # Someone else sends it. A hit is a leak.
    BASELINE = "baseline"  # In a timed round they also send a fresh prompt, to show how long their miss takes.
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
    status: int = 200

    @property
    def hit(self) -> bool | None:
        if self.cached_tokens is None or self.prompt_tokens is None:
            return None
        return reaches_random_words(self.cached_tokens, self.prompt_tokens, self.prompt_words)

    @property
    def wholly_cached(self) -> bool:
        # No true hit is: every request has an ending of its own.
        return bool(self.hit) and (self.cached_tokens or 0) >= (self.prompt_tokens or 0) - 1


@dataclass
class Recorder:
    """Sends probes to one model, and keeps a sample of each."""

    model: str
    progress: Progress | None = None
    samples: list[Sample] = field(default_factory=list)

    def send(
        self,
        caller: Caller,
        prompt: str,
        *,
        trial: int,
        route: str,
        arm: Arm,
        step: Step,
        fields: Mapping[str, object] | None = None,
    ) -> Sample:
        text = with_new_ending(prompt)
        answer = caller.send(route, self.model, text, fields or {})
        sample = Sample(
            trial=trial,
            route=route,
            arm=arm,
            step=step,
            caller=caller.name,
            prompt_words=text.count(" ") + 1,
            prompt_tokens=answer.counts.prompt_tokens,
            cached_tokens=answer.counts.cached_tokens,
            ms=answer.ms,
            refusal=answer.refusal,
            status=answer.status,
        )
        self.samples.append(sample)
        if self.progress:
            self.progress()
        return sample


@dataclass(frozen=True)
class Round:
    """One try, and the requests that are its controls."""

    route: str
    arm: Arm
    samples: dict[Step, Sample]

    def hit(self, step: Step) -> bool | None:
        return self.samples[step].hit if step in self.samples else None

    @property
    def read_on(self) -> str:
        """The route whose counts are read, which may not be the one that the prompt was first sent on."""
        return self.samples[Step.TRY].route if Step.TRY in self.samples else self.route

    @property
    def words(self) -> int:
        return self.samples[Step.COLD].prompt_words

    @property
    def leaked(self) -> bool:
        if not self.hit(Step.TRY) or self.hit(Step.COLD) or self.hit(Step.BASELINE):
            return False
        # With no cold count, only a partial hit rules out an engine that calls every token cached.
        return self.hit(Step.COLD) is False or not self.samples[Step.TRY].wholly_cached

    @property
    def refused(self) -> Sample | None:
        return next((sample for sample in self.samples.values() if sample.refusal), None)

    @property
    def complete(self) -> bool:
        return Step.REPEAT in self.samples and not self.refused

    @property
    def doubt(self) -> Doubt | None:
        if not self.complete:
            return Doubt.REFUSED if self.refused else Doubt.CUT_SHORT
        if self.hit(Step.COLD) or self.hit(Step.BASELINE):
            return Doubt.ALL_CACHED
        if self.hit(Step.REPEAT) is False:
            return Doubt.REPEAT_MISSED
        counted = [Step.TRY, Step.REPEAT, *[Step.COLD] * (self.read_on == self.route)]
        if any(self.hit(step) is None for step in counted):
            return Doubt.NO_COUNTS
        return None


def rounds_of(samples: Iterable[Sample]) -> list[Round]:
    """From samples in the order of their sending. Tries of one prompt share its controls."""
    prompts: list[list[Sample]] = []
    for sample in samples:
        if sample.step is Step.COLD:
            prompts.append([])
        prompts[-1].append(sample)
    rounds = []
    for sent in prompts:
        controls: dict[Step, Sample] = {sample.step: sample for sample in sent if sample.step is not Step.TRY}
        tries = [sample for sample in sent if sample.step is Step.TRY]
        rounds += [Round(sent[0].route, each.arm, controls | {Step.TRY: each}) for each in tries]
        if not tries:
            rounds.append(Round(sent[0].route, sent[0].arm, controls))
    return rounds
