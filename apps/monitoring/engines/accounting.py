"""Whether the logs account for an hour of an engine's work. It goes by input tokens, which every route has."""

from dataclasses import dataclass

# For clocks that differ a little between gateways and workers.
TOLERANCE = 0.02
# Preflights call each endpoint directly, with a few tokens each time.
PREFLIGHT_TOKENS = 1000


@dataclass(frozen=True, kw_only=True)
class Account:
    engine: int
    logged: int = 0
    probes: int = 0
    # Of calls that began in the hour before, which the engine may have counted in this one.
    carried: int = 0
    # Counted by the engine in the last minutes, so their records may be on their way.
    fresh: int = 0
    # Calls with an exact count, calls without one, and calls that may not have ended yet.
    exact_calls: int = 0
    inexact_calls: int = 0
    open_calls: int = 0
    extra_choices: int = 0
    endpoints: int = 1
    longest_prompt: int

    @property
    def recorded(self) -> int:
        return self.logged + self.probes

    @property
    def difference(self) -> int:
        return self.engine - self.recorded

    @property
    def allowance(self) -> int:
        """The greatest difference that has an innocent explanation."""
        large_prompt = 2 * self.logged / self.exact_calls if self.exact_calls else self.longest_prompt
        return round(
            self.carried
            + self.fresh
            + self.open_calls * self.longest_prompt
            + (self.inexact_calls + self.extra_choices) * large_prompt
            + self.endpoints * PREFLIGHT_TOKENS
            + self.logged * TOLERANCE
        )

    @property
    def unexplained(self) -> int:
        """All of the difference, once it is beyond the allowance."""
        return self.difference if self.difference > self.allowance else 0
