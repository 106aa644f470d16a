"""Why a check was inconclusive and what to do about it, in the words that security reads."""

from collections.abc import Mapping

from tenancy_probe.verdict import CheckResult, Doubt, Verdict

CONTROLS = "Controls"

# Each reason has a gap for the particulars.
_WORDS = {
    Doubt.REFUSED: (
        "A request was refused {}.",
        "Check that each key is valid and may use this model and route, then run the check again.",
    ),
    Doubt.CUT_SHORT: (
        "The gateway or engine stopped answering {}.",
        "Run the check again when it is back.",
    ),
    Doubt.NO_ROOM: (
        "The model's context of {} tokens has no room for a probe longer than one cache block, so a leak could "
        "not be seen.",
        "Start vLLM with a larger --max-model-len or a smaller --block-size.",
    ),
    Doubt.ALL_CACHED: (
        "A prompt that had never been sent was reported as cached {}, so the counts cannot show a leak. Engines "
        "that split prefill and decode can report every token as cached.",
        "Run the check against an endpoint that reports the prefill engine's own counts.",
    ),
    Doubt.NO_COUNTS: (
        "A reply had no cached-token count {}.",
        "Start vLLM with --enable-prompt-tokens-details, and check that the gateway passes usage on. Embeddings "
        "and reranking never have the count, and rest on timing.",
    ),
    Doubt.CACHING_OFF: (
        "The tenant's own repeat missed the cache {}, so a leak could not have been seen. Prefix caching is "
        "probably off; if it is on, no entry lasts, or a block is longer than the probe.",
        "Start vLLM with --enable-prefix-caching and check its block size. If caching is off on purpose, "
        "security can accept this result.",
    ),
    Doubt.REPEAT_MISSED: (
        "The tenant's own repeat missed the cache {}. The entry was evicted, the requests reached different "
        "replicas, or the tenant's salt changed between them.",
        "Run the check against one replica, when the pool is less busy and no salt is being rotated.",
    ),
    Doubt.TIMING_NO_GAP: (
        "Timing could not have shown a leak. {}",
        "Prefix caching may be off, as it is for most embedding models; if so, security can accept this result. "
        "Otherwise run the thorough check when the pool is less busy.",
    ),
    Doubt.TIMING_BLUNT: (
        "Timing was too blunt to decide. {}",
        "Run the thorough check, which takes more samples, when the pool is less busy.",
    ),
}


def inconclusive(name: str, particulars: Mapping[Doubt, str]) -> CheckResult | None:
    """None when there is no doubt."""
    doubts = tuple(doubt for doubt in Doubt if doubt in particulars)
    if not doubts:
        return None
    reason = " ".join(_WORDS[doubt][0].format(particulars[doubt]) for doubt in doubts)
    return CheckResult(name, Verdict.INCONCLUSIVE, reason, " ".join(_WORDS[doubt][1] for doubt in doubts), doubts)


def no_room(max_model_len: int | None) -> CheckResult:
    reason, remedy = _WORDS[Doubt.NO_ROOM]
    return CheckResult(CONTROLS, Verdict.INCONCLUSIVE, reason.format(max_model_len), remedy, (Doubt.NO_ROOM,))
