"""Verdicts, and how every command prints them."""

import json
import textwrap
from collections.abc import Iterable, Sequence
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


# Printing verdicts, the same way for every command.


EXIT_CODES = {Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.INCONCLUSIVE: 3}
WIDTH = 100
_LABEL_WIDTH = 14


def present(results: Sequence[CheckResult], *, as_json: bool, conclusion: str = "") -> int:
    """Print the results on standard output, and return the exit code."""
    print(json.dumps(as_document(results)) if as_json else as_text(results, conclusion))
    return EXIT_CODES[overall(results)]


def as_document(results: Sequence[CheckResult]) -> dict[str, object]:
    checks = [
        {"name": each.name, "verdict": each.verdict, "reason": each.reason, "remedy": each.remedy} for each in results
    ]
    return {"verdict": overall(results), "checks": checks}


def as_text(results: Sequence[CheckResult], conclusion: str = "") -> str:
    lines, said = [], set()
    for result in results:
        lines.append(f"{result.verdict.upper():<{_LABEL_WIDTH}}{_printable(result.name)}")
        lines.append(_wrap(result.reason, _LABEL_WIDTH))
        # One cause often leaves several checks with the same remedy.
        if result.remedy and result.remedy not in said:
            said.add(result.remedy)
            lines.append(_wrap(f"What to do: {result.remedy}", _LABEL_WIDTH))
    return "\n".join([*lines, "", _wrap(f"Verdict: {overall(results)}. {conclusion}", 0)])


def _wrap(paragraph: str, indent: int) -> str:
    lines = textwrap.wrap(_printable(paragraph), WIDTH - indent, break_long_words=False, break_on_hyphens=False)
    return "\n".join(" " * indent + line for line in lines)


def _printable(words: str) -> str:
    # Reasons quote servers, whose control characters must not reach a terminal.
    return "".join(character if character.isprintable() else " " for character in words)
