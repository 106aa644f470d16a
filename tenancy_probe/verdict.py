from collections.abc import Iterable
from enum import StrEnum

import msgspec


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


class CheckResult(msgspec.Struct, frozen=True):
    name: str
    verdict: Verdict
    reason: str
    remedy: str = ""


def overall(results: Iterable[CheckResult]) -> Verdict:
    """The worst verdict. Having checked nothing is not a pass."""
    verdicts = {result.verdict for result in results}
    if Verdict.FAIL in verdicts:
        return Verdict.FAIL
    return Verdict.PASS if verdicts == {Verdict.PASS} else Verdict.INCONCLUSIVE
