"""Signs that a tenant is timing the cache, against its own habits. Innocent traffic can show any of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from itertools import pairwise

from apps.monitoring.detectors.finding import Finding, when

# With less history than this, a tenant has no habits to depart from.
FEWEST_HOURS = 3
FEWEST_CALLS = 100
TIMES_USUAL = 5
HIT_RATIO_JUMP = 0.3


@dataclass(frozen=True)
class Behaviour:
    """Counts of one tenant's calls over some span."""

    calls: int = 0
    salted: int = 0
    denied: int = 0
    # A long prompt, and one output token or a disconnect at the first.
    clipped: int = 0
    prompt_tokens: int = 0
    hit_tokens: int = 0


@dataclass(frozen=True)
class Sign:
    counter: str
    label: str
    fewest: int

    def count(self, behaviour: Behaviour) -> int:
        return getattr(behaviour, self.counter)


SIGNS = (
    Sign("clipped", "Long prompts stopped at the first token", 30),
    Sign("salted", "Calls with a cache_salt of their own", 5),
    Sign("denied", "Calls to closed routes", 20),
)


def worth_judging(recent: Behaviour) -> bool:
    return any(sign.count(recent) >= sign.fewest for sign in SIGNS)


def detect(
    recent: Behaviour, since: datetime, history: Mapping[datetime, Behaviour], lengths: Sequence[int] = ()
) -> Finding | None:
    """`history` is by hour. `lengths` are those of the recent clipped prompts, in the order sent."""
    if len(history) < FEWEST_HOURS or sum(hour.calls for hour in history.values()) < FEWEST_CALLS:
        return None
    evidence = []
    for sign in SIGNS:
        count, usual = sign.count(recent), _usual_share(sign, history)
        if count >= sign.fewest and count >= TIMES_USUAL * usual * recent.calls:
            share = f"{count:,} of {recent.calls:,} calls ({count / recent.calls:.1%}), against {usual:.1%} usually"
            evidence.append((sign.label, share))
    if not evidence:
        return None
    evidence += _supporting(recent, history, lengths)
    evidence.append(("Period", f"From {when(since)}, against {len(history):,} earlier hours with calls"))
    advice = (
        "Nothing has been blocked, and the tenant has not been told. A new classifier or code completion looks much "
        "the same, so read the request log and the tenant's latest check before you ask its owner."
    )
    return Finding("Calls look like probing of the cache", advice, evidence)


def _usual_share(sign: Sign, history: Mapping[datetime, Behaviour]) -> float:
    """The share of all its calls or, if greater, one that it has reached on two days, as a nightly batch does."""
    peaks: dict[date, float] = defaultdict(float)
    for hour, behaviour in history.items():
        if sign.count(behaviour) >= sign.fewest:
            peaks[hour.date()] = max(peaks[hour.date()], sign.count(behaviour) / behaviour.calls)
    recurring = sorted(peaks.values())[-2] if len(peaks) > 1 else 0
    return max(sum(map(sign.count, history.values())) / sum(each.calls for each in history.values()), recurring)


def _supporting(
    recent: Behaviour, history: Mapping[datetime, Behaviour], lengths: Sequence[int]
) -> list[tuple[str, str]]:
    """Every chat grows in steps and warms its cache, so these raise nothing by themselves."""
    found = []
    steps = [after - before for before, after in pairwise(lengths) if after != before]
    rises = sum(step > 0 for step in steps)
    if rises >= 10 and rises >= 0.8 * len(steps):
        found.append(("Lengths that grow in steps", f"{rises:,} of {len(steps):,} changes in length were rises"))
    prompts = sum(each.prompt_tokens for each in history.values())
    if prompts and recent.prompt_tokens:
        usual = sum(each.hit_tokens for each in history.values()) / prompts
        if (ratio := recent.hit_tokens / recent.prompt_tokens) - usual >= HIT_RATIO_JUMP:
            found.append(("A jump in hit ratio", f"{ratio:.0%} of input tokens, against {usual:.0%} usually"))
    return found
