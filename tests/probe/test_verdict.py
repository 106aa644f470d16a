import pytest

from tenancy_probe.verdict import CheckResult, Verdict, overall


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        ([], "inconclusive"),
        (["pass", "pass"], "pass"),
        (["pass", "inconclusive"], "inconclusive"),
        (["inconclusive", "fail", "pass"], "fail"),
    ],
)
def test_the_worst_verdict_wins_and_nothing_checked_is_no_pass(verdicts, expected):
    assert overall(CheckResult("check", Verdict(verdict), "reason") for verdict in verdicts) == expected
