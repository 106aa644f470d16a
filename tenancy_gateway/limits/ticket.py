"""A request's place under the limits, and what the caller is told of them."""

from dataclasses import dataclass
from datetime import datetime

from tenancy_gateway.limits import billing
from tenancy_gateway.limits.meter import WINDOW_SECONDS, Exceeded, Limit, Meter
from tenancy_gateway.record import Outcome
from tenancy_gateway.refusal import Refusal

_WINDOW = f"{WINDOW_SECONDS}s"
_WORDS = {
    Limit.REQUESTS: "requests a minute",
    Limit.TOKENS: "tokens a minute",
    Limit.CONCURRENT: "concurrent requests",
}


@dataclass(slots=True)
class Ticket:
    # The tenant's, then the key's if it has limits of its own.
    meters: list[Meter]
    estimate: int
    # The most that the request can cost, in the units of a spend counter.
    reserve: int
    time: datetime
    time_zone: str
    month: str
    # Only asks whether there is room, and takes none.
    is_trial: bool = False
    admitted: bool = False
    # The second, by Redis's clock, that holds the estimate. None if Redis did not admit it.
    second: int | None = None

    def headers(self) -> dict[str, str]:
        """OpenAI's rate-limit headers, each for whichever of tenant and key has less left."""
        requests = tokens = None
        for meter in self.meters:
            caps = meter.caps
            if caps.requests is not None and (requests is None or caps.requests - meter.requests < requests[0]):
                requests = caps.requests - meter.requests, caps.requests
            if caps.tokens is not None and (tokens is None or caps.tokens - meter.tokens < tokens[0]):
                tokens = caps.tokens - meter.tokens, caps.tokens
        headers = {}
        if requests:
            headers["x-ratelimit-limit-requests"] = str(requests[1])
            headers["x-ratelimit-remaining-requests"] = str(max(requests[0], 0))
            headers["x-ratelimit-reset-requests"] = _WINDOW
        if tokens:
            headers["x-ratelimit-limit-tokens"] = str(tokens[1])
            headers["x-ratelimit-remaining-tokens"] = str(max(tokens[0], 0))
            headers["x-ratelimit-reset-tokens"] = _WINDOW
        if self.meters[0].over_budget:
            headers["X-Tenancy-Budget"] = "exceeded"
        return headers

    def refusal(self, exceeded: Exceeded) -> Refusal:
        meter = next(meter for meter in self.meters if meter.subject == exceeded.subject)
        owner = "tenant" if meter is self.meters[0] else "key"
        limit, wait = exceeded.limit, exceeded.wait
        headers = self.headers() | {"X-Tenancy-Limit": f"{owner}.{limit}"}
        if limit is Limit.BUDGET:
            headers["Retry-After"] = str(billing.seconds_left_in_month(self.time, self.time_zone))
            # Both SDKs obey this, and would otherwise retry every 429.
            headers["x-should-retry"] = "false"
            message = f"This {owner} has spent its budget for {self.month}. Ask for a top-up in the portal."
            return Refusal(429, Outcome.OVER_BUDGET, "budget_exceeded", message, headers=headers)
        headers["Retry-After"] = str(wait)
        if limit is Limit.RESERVED:
            headers["X-Tenancy-Limit"] = f"{owner}.{Limit.BUDGET}"
            message = (
                f"Open requests could use up what is left of this {owner}'s budget. Try again when they have ended. "
                "With a lower limit on output tokens, more fit at once."
            )
            return Refusal(429, Outcome.THROTTLED, "budget_reserved", message, headers=headers)
        if limit is not Limit.CONCURRENT:
            headers[f"x-ratelimit-reset-{limit}"] = f"{wait}s"
        cap = getattr(meter.caps, limit)
        message = f"This {owner} has reached its limit of {cap:,} {_WORDS[limit]}. Try again in {wait} s."
        return Refusal(429, Outcome.THROTTLED, f"{limit}_limit_exceeded", message, headers=headers)
