"""Calls that were not answered in full: why, when, and what to do about it."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from django.db.models import F, Max, Sum

from apps.usage.models import HourlyUsage
from apps.usage.periods import Window
from apps.usage.selectors import Selection
from tenancy_gateway.record import Outcome

_ASK = "or ask for a higher limit under Requests."
_OPERATOR = "This was not your doing. Tell an operator if it goes on."
_RETRY = "Retry after a pause, and tell an operator if it goes on."
# What happened and what to do: by the error code that the caller got, or else by the outcome.
_MEANINGS = {
    "requests_limit_exceeded": ("Over the limit of requests a minute", f"Spread the calls out, {_ASK}"),
    "tokens_limit_exceeded": ("Over the limit of tokens a minute", f"Lower max_tokens, spread the calls out, {_ASK}"),
    "concurrent_limit_exceeded": ("Over the limit of calls at once", f"Make fewer in parallel, {_ASK}"),
    "expired_api_key": ("The key had expired", "Create a new one under Keys."),
    "tenant_suspended": ("The tenant was suspended", "The Overview tab says why."),
    "model_not_found": ("No such model for this key", "Check its name, or ask for the model under Requests."),
    "route_closed": ("The route is closed for this model", "Use another route, or ask for a dedicated pool."),
    "body_too_large": ("The request was too large", "Send less in each call."),
    "engine_refused": ("The engine refused the request", "The reply says why. Often the prompt is too long."),
    "engine_busy": ("The engine was too busy", _RETRY),
    "engine_unavailable": ("No engine was answering", _RETRY),
    "client_left": ("The caller left before the end", "Unless that was meant, lengthen the client's timeout."),
    Outcome.THROTTLED: ("Over a rate limit", f"Spread the calls out, {_ASK}"),
    Outcome.OVER_BUDGET: ("The month's budget was spent", "Ask finance for a top-up, or raise the key's own budget."),
    Outcome.BAD_REQUEST: ("The request was not valid", "The reply names what to change."),
    Outcome.DENIED: ("The call was not allowed", "The reply says why."),
    Outcome.UNAVAILABLE: ("The gateway could not serve the call", _OPERATOR),
    Outcome.ENGINE_ERROR: ("The engine failed", _OPERATOR),
    Outcome.CUT_OFF: ("The answer was cut short", _RETRY),
}


@dataclass
class Problem:
    outcome: str
    cause: str
    last_at: datetime
    by_hour: Counter[datetime] = field(default_factory=Counter)

    @property
    def code(self) -> str:
        return self.cause or self.outcome

    @property
    def calls(self) -> int:
        return self.by_hour.total()

    @property
    def worst_hour(self) -> datetime:
        return max(self.by_hour, key=lambda hour: (self.by_hour[hour], hour))

    @property
    def worst_hour_calls(self) -> int:
        return self.by_hour[self.worst_hour]

    @property
    def meaning(self) -> str:
        return self._words[0]

    @property
    def advice(self) -> str:
        return self._words[1]

    def by_step(self, window: Window) -> list[int | None]:
        steps: Counter[int] = Counter()
        for hour, calls in self.by_hour.items():
            steps[window.index(hour)] += calls
        return [steps.get(step) for step in range(len(window.steps))]

    @property
    def _words(self) -> tuple[str, str]:
        return _MEANINGS.get(self.cause) or _MEANINGS[self.outcome]


def problems(selection: Selection, window: Window) -> list[Problem]:
    """The most frequent first."""
    rows = HourlyUsage.objects.filter(selection.filter, hour__gte=window.start, hour__lt=window.end)
    hours = rows.exclude(outcome=Outcome.OK).values_list("outcome", "cause", "hour")
    sums = hours.annotate(calls=Sum(F("requests") + F("refused") + F("failed")), last=Max("last_at"))
    found: dict[tuple[str, str], Problem] = {}
    for outcome, cause, hour, calls, last in sums.filter(calls__gt=0).order_by("-hour"):
        found.setdefault((outcome, cause), Problem(outcome, cause, last)).by_hour[hour] = calls
    return sorted(found.values(), key=lambda problem: (-problem.calls, problem.code))
