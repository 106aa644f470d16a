"""The cache check: can anyone else find a tenant's prompt in the engine's prefix cache?"""

import itertools
import random
import secrets
from collections.abc import Iterator, Sequence

import msgspec

from tenancy_probe.caller import PROMPT_FIELDS, Caller, ProbeUnavailable
from tenancy_probe.judgement import CONTROLS, judge, leak_rate_bound
from tenancy_probe.prompts import fresh_prompt, prompt_words
from tenancy_probe.samples import Arm, Sample, Step, rounds_of
from tenancy_probe.verdict import CheckResult, Verdict, overall

__all__ = ["ROUTES", "CacheReport", "Caller", "ProbeUnavailable", "check_cache"]

ROUTES = tuple(PROMPT_FIELDS)


class CacheReport(msgspec.Struct, frozen=True):
    results: list[CheckResult]
    samples: list[Sample]
    trials: int
    # At 95% confidence. None when a leak was seen or could not have been.
    leak_rate_bound: float | None

    @property
    def verdict(self) -> Verdict:
        return overall(self.results)


def check_cache(
    tenant: Caller,
    neighbour: Caller,
    *,
    model: str,
    block_size: int | None,
    engine: Caller | None = None,
    routes: Sequence[str] = ("/v1/chat/completions",),
    trials: int = 3,
    max_model_len: int | None = None,
) -> CacheReport:
    """Run every arm `trials` times on each route, one request at a time.

    All the callers must reach the same replica. Raises ProbeUnavailable when a server is down or busy.
    """
    _validate(routes, trials, block_size)
    words = prompt_words(block_size, max_model_len)
    if words is None:
        return CacheReport([_context_too_short(max_model_len)], [], trials=0, leak_rate_bound=None)

    others = {Arm.OTHER_TENANT: neighbour, Arm.DECOY_SALT: neighbour, Arm.NULL_SALT: neighbour}
    if engine:
        others[Arm.LOST_SALT] = engine
    plan = list(itertools.product(dict.fromkeys(routes), others))

    samples: list[Sample] = []
    try:
        for trial in range(1, trials + 1):
            for route, arm in random.sample(plan, len(plan)):
                for sample in _run_round(trial, route, arm, tenant, others[arm], model, words):
                    samples.append(sample)
    except ProbeUnavailable:
        # A retry must not get the chance to wipe out a leak that has been seen.
        if not any(each.leaked for each in rounds_of(samples)):
            raise
    rounds = rounds_of(samples)
    return CacheReport(judge(rounds), samples, trials=samples[-1].trial, leak_rate_bound=leak_rate_bound(rounds))


def _run_round(
    trial: int, route: str, arm: Arm, tenant: Caller, other: Caller, model: str, words: int
) -> Iterator[Sample]:
    # Each round has its own prompt, since a try stores it where the next arm's try could find it.
    prompt = fresh_prompt(words)
    fields = _client_fields(arm)
    for step, caller in (Step.COLD, tenant), (Step.TRY, other), (Step.REPEAT, tenant):
        answer = caller.send(route, model, prompt, fields)
        yield Sample(
            trial=trial,
            route=route,
            arm=arm,
            step=step,
            caller=caller.name,
            prompt_words=words,
            prompt_tokens=answer.usage.prompt_tokens if answer.usage else None,
            cached_tokens=answer.usage.cached_tokens if answer.usage else None,
            ms=answer.ms,
            refusal=answer.refusal,
        )
        if answer.refusal:
            return


def _client_fields(arm: Arm) -> dict[str, object]:
    if arm is Arm.DECOY_SALT:
        return {"cache_salt": f"decoy-{secrets.token_hex(8)}"}
    return {"cache_salt": None} if arm is Arm.NULL_SALT else {}


def _validate(routes: Sequence[str], trials: int, block_size: int | None) -> None:
    if not routes or not set(routes) <= set(ROUTES):
        raise ValueError(f"The cache check needs one or more of the routes {', '.join(ROUTES)}; got {routes!r}.")
    if trials < 1:
        raise ValueError(f"The cache check needs at least one trial; got {trials}.")
    if block_size is not None and block_size < 1:
        raise ValueError(f"The block size must be 1 or more, or None if it is unknown; got {block_size}.")


def _context_too_short(max_model_len: int | None) -> CheckResult:
    return CheckResult(
        CONTROLS,
        Verdict.INCONCLUSIVE,
        f"The model's context of {max_model_len} tokens has no room for a probe longer than one cache block, "
        "so a leak could not be seen.",
        "Start vLLM with a larger --max-model-len or a smaller --block-size.",
    )
