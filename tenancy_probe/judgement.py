"""From the rounds of a cache check to verdicts, in the words that security reads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tenancy_probe.samples import Arm, Doubt, Round, Step
from tenancy_probe.verdict import CheckResult, Verdict

CONTROLS = "Controls"
CONFIDENCE = 0.95


@dataclass(frozen=True)
class Question:
    """One result of the report. `attempt` describes the request that must not find the tenant's prompt."""

    name: str
    arms: tuple[Arm, ...]
    attempt: str
    remedy: str


QUESTIONS = (
    Question(
        "Another tenant",
        (Arm.OTHER_TENANT,),
        "Another tenant",
        "Keep the tenant off this pool until the gateway adds a different secret cache_salt for each tenant "
        "on every route, and the engine honours it.",
    ),
    Question(
        "A salt sent by the client",
        (Arm.DECOY_SALT, Arm.NULL_SALT),
        "With both sending the same made-up or null cache_salt, another tenant",
        "Have the gateway replace any cache_salt in a request, null included, with the tenant's own. "
        "If the check of another tenant failed too, fix that first.",
    ),
    Question(
        "A lost salt",
        (Arm.LOST_SALT,),
        "A request with no salt, sent straight to the engine,",
        "The tenant's requests are cached with no salt. Check that the gateway adds it, that nothing on the "
        "way removes cache_salt, and that this vLLM release honours it on the route.",
    ),
)


def judge(rounds: Sequence[Round]) -> list[CheckResult]:
    caching_seen = any(each.hit(Step.REPEAT) for each in rounds)
    results = [_controls(rounds, caching_seen)]
    for question in QUESTIONS:
        if asked := [each for each in rounds if each.arm in question.arms]:
            results.append(_answer(question, asked, caching_seen))
    return results


def leak_rate_bound(rounds: Sequence[Round]) -> float | None:
    """The leak rate that the run rules out for every arm on every route, or None if it rules out none.

    The claim is made only when no arm leaked, so a single arm that leaks more often would have to hide for
    it to be wrong. That is why the number of arms and routes needs no correction.
    """
    if not rounds or any(each.leaked for each in rounds):
        return None
    clean = Counter((each.route, each.arm) for each in rounds if each.doubt is None)
    fewest = min(clean[each.route, each.arm] for each in rounds)
    return 1 - (1 - CONFIDENCE) ** (1 / fewest) if fewest else None


def _controls(rounds: Sequence[Round], caching_seen: bool) -> CheckResult:
    return _inconclusive(CONTROLS, rounds, caching_seen) or CheckResult(
        CONTROLS,
        Verdict.PASS,
        f"Each of {len(rounds)} fresh prompts missed the cache when the tenant first sent it and hit when "
        "the tenant repeated it, so a leak would have shown.",
    )


def _answer(question: Question, rounds: Sequence[Round], caching_seen: bool) -> CheckResult:
    if leaks := [each for each in rounds if each.leaked]:
        reason = f"{question.attempt} found the tenant's prompt in the cache {_extent(leaks, rounds)}."
        return CheckResult(question.name, Verdict.FAIL, reason, question.remedy)
    return _inconclusive(question.name, rounds, caching_seen) or CheckResult(
        question.name,
        Verdict.PASS,
        f"{question.attempt} missed the tenant's cached prompt {_extent(rounds, rounds)}.",
    )


def _inconclusive(name: str, rounds: Sequence[Round], caching_seen: bool) -> CheckResult | None:
    # One doubtful round is enough: a salt that is lost now and then looks just like an eviction.
    reasons, remedies = [], []
    for doubt in Doubt:
        if affected := [each for each in rounds if each.doubt is doubt]:
            reason, remedy = _explain(affected[0], _extent(affected, rounds), caching_seen)
            reasons.append(reason)
            remedies.append(remedy)
    return CheckResult(name, Verdict.INCONCLUSIVE, " ".join(reasons), " ".join(remedies)) if reasons else None


def _explain(example: Round, extent: str, caching_seen: bool) -> tuple[str, str]:
    if sample := example.refused:
        return (
            f"A request was refused {extent}. The answer to {sample.caller} was {sample.refusal}.",
            "Check that each key is valid and may use this model and route, then run the check again.",
        )
    if example.doubt is Doubt.CUT_SHORT:
        return (
            f"The gateway or engine stopped answering {extent}.",
            "Run the check again when it is back.",
        )
    if example.doubt is Doubt.COLD_HIT:
        return (
            f"A prompt that had never been sent was reported as cached {extent}, so the counts cannot show "
            "a leak. Engines that split prefill and decode can report every token as cached.",
            "Run the check against an endpoint that reports the prefill engine's own counts.",
        )
    if example.doubt is Doubt.NO_COUNTS:
        return (
            f"A reply had no cached-token count {extent}, so a leak could not have been seen.",
            "Start vLLM with --enable-prompt-tokens-details, and check that the gateway passes usage on.",
        )
    if caching_seen:
        return (
            f"The tenant's own repeat missed the cache {extent}. The entry was evicted, the requests reached "
            "different replicas, or the tenant's salt changed between them.",
            "Run the check against one replica, when the pool is less busy and no salt is being rotated.",
        )
    return (
        f"The tenant's own repeat missed the cache {extent}, so a leak could not have been seen. Prefix "
        "caching is probably off; if it is on, no entry lasts, or a block is longer than the probe.",
        "Start vLLM with --enable-prefix-caching and check its block size. If caching is off on purpose, "
        "security can accept this result.",
    )


def _extent(some: Sequence[Round], every: Sequence[Round]) -> str:
    routes = " and ".join(sorted({each.route for each in some}))
    return f"in {len(some)} of {len(every)} {'try' if len(every) == 1 else 'tries'} on {routes}"
