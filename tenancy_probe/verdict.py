from collections.abc import Iterable
from enum import StrEnum

import msgspec


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


class Doubt(StrEnum):
    """Why a cache check could have missed a leak."""

    REFUSED = "refused"
    CUT_SHORT = "cut_short"  # A server stopped answering.
    NO_ROOM = "no_room"  # No probe fits the model's context.
    ALL_CACHED = "all_cached"  # A prompt that was never sent is reported as cached.
    NO_COUNTS = "no_counts"  # If timing was tried in their place, one of the last two comes with it.
    CACHING_OFF = "caching_off"  # No repeat hit.
    REPEAT_MISSED = "repeat_missed"  # Some repeats hit, and some did not.
    UNSTEADY = "unsteady"  # Caching is on, and yet one prompt, sent over and over, keeps missing.
    TIMING_NO_GAP = "timing_no_gap"  # A repeat is not measurably faster than a cold request.
    TIMING_BLUNT = "timing_blunt"  # Too few samples, or too much noise, to rule out an advantage.


class CheckResult(msgspec.Struct, frozen=True):
    name: str
    verdict: Verdict
    reason: str
    remedy: str = ""
    doubts: tuple[Doubt, ...] = ()


def overall(results: Iterable[CheckResult]) -> Verdict:
    """The worst verdict. Having checked nothing is not a pass."""
    verdicts = {result.verdict for result in results}
    if Verdict.FAIL in verdicts:
        return Verdict.FAIL
    return Verdict.PASS if verdicts == {Verdict.PASS} else Verdict.INCONCLUSIVE
