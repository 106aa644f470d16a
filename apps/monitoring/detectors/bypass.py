from collections.abc import Mapping
from datetime import datetime

from apps.monitoring.detectors.finding import Finding, when
from apps.monitoring.engines.accounting import Account


def detect(hours: Mapping[datetime, Account]) -> Finding | None:
    unexplained = {hour: account for hour, account in sorted(hours.items()) if account.unexplained}
    if not unexplained:
        return None
    evidence = [
        (
            f"From {when(hour)}",
            f"The engines read {account.engine:,} input tokens and the logs hold {account.recorded:,}. "
            f"Checks, open calls and inexact counts explain at most {account.allowance:,} of the difference.",
        )
        for hour, account in unexplained.items()
    ]
    advice = (
        "A call that goes round the gateway has no salt, no limit and no bill. Look in the engines' access logs for "
        "other callers, and let only the gateways and workers reach them."
    )
    return Finding("The engines did work that is not in the logs", advice, evidence)
