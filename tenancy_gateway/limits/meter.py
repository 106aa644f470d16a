"""One replica's view of the counters of a tenant or a key. It decides alone only while Redis is away."""

import math
import time
from enum import StrEnum

from msgspec import Struct

from tenancy_gateway import spend
from tenancy_gateway.snapshot import Limits

WINDOW_SECONDS = 60


class Limit(StrEnum):
    BUDGET = "budget"
    REQUESTS = "requests"
    TOKENS = "tokens"
    CONCURRENT = "concurrent"


class Caps(Struct, frozen=True, omit_defaults=True):
    """Limits as the script reads them."""

    requests: int | None = None
    tokens: int | None = None
    concurrent: int | None = None
    budget: int | None = None
    budget_stops: bool = False


class Exceeded(Struct, frozen=True):
    subject: str
    limit: Limit
    wait: int


class Report(Struct):
    """What the script is told of one meter."""

    caps: Caps
    # The replica's whole count, not a change, so that a lost or repeated message leaves no drift.
    open: int
    # Of requests that have ended: tokens used, estimates to give back by the second that holds them, and
    # costs by spend counter.
    used_tokens: int
    refunds: dict[int, int]
    costs: dict[str, int]
    # This month's spend counter, and what it last held.
    counter: str
    known_spend: int


class Meter:
    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.caps = Caps()
        self._limits: Limits | None = None
        self.month = ""
        self.counter = ""
        # Requests open on this replica.
        self.open = 0
        # As Redis last gave them, plus what was decided here since.
        self.requests = 0
        self.tokens = 0
        self.spent = 0
        self._counted_at = time.monotonic()
        # For the next report.
        self.used_tokens = 0
        self.refunds: dict[int, int] = {}
        self.costs: dict[str, int] = {}

    def configure(self, limits: Limits, budget_stops: bool, month: str) -> None:
        if limits is not self._limits or budget_stops != self.caps.budget_stops:
            self._limits = limits
            self.caps = Caps(
                requests=limits.requests_per_minute,
                tokens=limits.tokens_per_minute,
                concurrent=limits.concurrent_requests,
                budget=None if limits.monthly_budget is None else spend.to_units(limits.monthly_budget),
                budget_stops=budget_stops,
            )
        if month != self.month:
            self.month, self.counter, self.spent = month, spend.counter_name(self.subject, month), 0

    @property
    def over_budget(self) -> bool:
        return self.caps.budget is not None and self.spent >= self.caps.budget

    def take_report(self) -> Report:
        report = Report(self.caps, self.open, self.used_tokens, self.refunds, self.costs, self.counter, self.spent)
        self.used_tokens, self.refunds, self.costs = 0, {}, {}
        return report

    def observe(self, requests: int, tokens: int, spent: int) -> None:
        self.requests, self.tokens, self.spent = requests, tokens, spent
        self._counted_at = time.monotonic()

    def exceeded(self) -> Exceeded | None:
        """The script's decision, on a fixed window that goes on from the last shared counts."""
        age = time.monotonic() - self._counted_at
        if age >= WINDOW_SECONDS:
            self.observe(0, 0, self.spent)
            age = 0
        caps, wait = self.caps, math.ceil(WINDOW_SECONDS - age)
        if caps.budget_stops and self.over_budget:
            return Exceeded(self.subject, Limit.BUDGET, 0)
        if caps.requests is not None and self.requests >= caps.requests:
            return Exceeded(self.subject, Limit.REQUESTS, wait)
        if caps.tokens is not None and self.tokens >= caps.tokens:
            return Exceeded(self.subject, Limit.TOKENS, wait)
        if caps.concurrent is not None and self.open >= caps.concurrent:
            return Exceeded(self.subject, Limit.CONCURRENT, 1)
        return None
