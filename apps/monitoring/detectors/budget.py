from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any

from apps.common.templatetags.ui import money
from apps.monitoring.detectors.finding import Finding

LEVELS = (50, 80, 100)


def level_reached(spent: Decimal, budget: Decimal) -> int | None:
    """The highest only, so that one large call raises one alert."""
    return max((level for level in LEVELS if spent * 100 >= budget * level), default=None)


def detect(
    month: date, spent: Decimal, budget: Decimal, top_up: Decimal, *, stops: bool, told: Iterable[Mapping[str, Any]]
) -> Finding | None:
    """`told` has the memos of the month's earlier alerts."""
    whole = budget + top_up
    level = level_reached(spent, whole)
    if level is None:
        return None
    # A top-up can take a tenant from 100% back to 60%, which is no news.
    if any(memo["level"] > level and Decimal(memo["spent"]) * 100 >= whole * level for memo in told):
        return None
    if level < 100:
        then = "refuses its calls" if stops else "goes on serving it"
        advice = f"At 100% the gateway {then}. Finance or security can top the budget up."
    elif stops:
        advice = "The gateway refuses its calls until the month ends, or finance or security tops the budget up."
    else:
        advice = "This budget does not stop calls, so spending goes on."
    evidence = [
        ("Spent", money(spent)),
        ("Budget", f"{money(whole)}, with {money(top_up)} of top-ups" if top_up else money(whole)),
        ("Used", f"{int(spent * 100 / whole)}%"),
    ]
    title = f"{level}% of the budget for {month:%B %Y} is spent"
    return Finding(title, advice, evidence, {"level": level, "spent": str(spent)})


def detect_for_key(month: date, spent: Decimal, budget: Decimal, key: str) -> Finding | None:
    """A key's own budget always stops its calls, and takes no top-up."""
    if (level := level_reached(spent, budget)) is None:
        return None
    advice = "At 100% the gateway refuses this key's calls until the month ends. The tenant's other keys go on working."
    evidence = [("Spent", money(spent)), ("The key's budget", money(budget)), ("Used", f"{int(spent * 100 / budget)}%")]
    return Finding(
        f"{level}% of the budget of key {key} for {month:%B %Y} is spent", advice, evidence, {"level": level}
    )
