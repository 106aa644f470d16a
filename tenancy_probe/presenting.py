"""Printing verdicts, the same way for every command."""

import json
import textwrap
from collections.abc import Sequence

from tenancy_probe.verdict import CheckResult, Verdict, overall

EXIT_CODES = {Verdict.PASS: 0, Verdict.FAIL: 1, Verdict.INCONCLUSIVE: 3}
WIDTH = 100
_LABEL_WIDTH = 14


def present(results: Sequence[CheckResult], *, as_json: bool, conclusion: str = "") -> int:
    """Print the results on standard output, and return the exit code."""
    print(json.dumps(document(results)) if as_json else text(results, conclusion))
    return EXIT_CODES[overall(results)]


def document(results: Sequence[CheckResult]) -> dict[str, object]:
    checks = [
        {"name": each.name, "verdict": each.verdict, "reason": each.reason, "remedy": each.remedy} for each in results
    ]
    return {"verdict": overall(results), "checks": checks}


def text(results: Sequence[CheckResult], conclusion: str = "") -> str:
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
