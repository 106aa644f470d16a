"""What engines say of themselves at /metrics, and whether the logs account for it. It does no I/O."""

import math
from collections import defaultdict
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import astuple
from prometheus_client.parser import text_string_to_metric_families

# Reads vLLM's /metrics, and works out what an engine did between two readings.


_PROMPT_TOKENS = "vllm:prompt_tokens_total"
_STARTED = "process_start_time_seconds"
_WANTED = (
    _PROMPT_TOKENS,
    _STARTED,
    "vllm:generation_tokens_total",
    "vllm:prefix_cache_",
    "vllm:num_preemptions_total",
    "vllm:num_requests_",
    "vllm:request_params_n_",
    "vllm:kv_cache_usage_perc",
    "vllm:gpu_cache_usage_perc",
)
# Far beyond any real figure, and small enough that sums fit their columns.
_GREATEST = 1e15
_MOST_CALLS = 10**6


class NotMetrics(Exception):
    pass


class Counters(Struct, frozen=True):
    prompt_tokens: int = 0
    output_tokens: int = 0
    cache_queries: int = 0
    cache_hits: int = 0
    preemptions: int = 0
    # Beyond the first of each request. The engine counts the prompt again for each, and a reply's usage does not.
    extra_choices: int = 0


class Reading(Struct, frozen=True):
    """Added up over the endpoint's models and data-parallel engines."""

    counters: Counters
    running: int = 0
    waiting: int = 0
    # From 0 to 1, of the fullest engine. None where it is not reported.
    kv_use: float | None = None
    started: float | None = None


def parse(text: str) -> Reading:
    found = _values(text)
    if _PROMPT_TOKENS not in found:
        raise NotMetrics(f"the reply has no {_PROMPT_TOKENS}. Start vLLM without --disable-log-stats.")

    def total(name: str) -> int:
        return round(sum(found.get(f"vllm:{name}", ())))

    kv_use = found.get("vllm:kv_cache_usage_perc") or found.get("vllm:gpu_cache_usage_perc")
    return Reading(
        Counters(
            prompt_tokens=total("prompt_tokens_total"),
            output_tokens=total("generation_tokens_total"),
            cache_queries=total("prefix_cache_queries_total"),
            cache_hits=total("prefix_cache_hits_total"),
            preemptions=total("num_preemptions_total"),
            extra_choices=max(total("request_params_n_sum") - total("request_params_n_count"), 0),
        ),
        running=min(total("num_requests_running"), _MOST_CALLS),
        waiting=min(total("num_requests_waiting"), _MOST_CALLS),
        kv_use=min(max(kv_use), 1) if kv_use else None,
        started=min(found.get(_STARTED, ()), default=None),
    )


def _values(text: str) -> dict[str, list[float]]:
    # Most of the reply is histograms, which are slow to parse and not needed.
    lines = "\n".join(line for line in text.splitlines() if line.startswith(_WANTED))
    found = defaultdict(list)
    try:
        for family in text_string_to_metric_families(lines):
            for sample in family.samples:
                if math.isfinite(sample.value) and 0 <= sample.value < _GREATEST:
                    found[sample.name].append(float(sample.value))
    except (ValueError, IndexError, OverflowError):
        raise NotMetrics("the reply is not in Prometheus's text format. Check what answers at /metrics.") from None
    return dict(found)


def work_between(before: Reading, after: Reading) -> Counters | None:
    """None if the counters began again, as after a restart.

    What they show then is left out, not taken as new: an address that leads to several processes in turn would
    add a whole lifetime's work at each reading.
    """
    rises = [new - old for old, new in zip(astuple(before.counters), astuple(after.counters), strict=True)]
    # The start time is worked out from the system's clock, and wanders a little.
    restarted = before.started and after.started and abs(after.started - before.started) > 5
    return None if restarted or min(rises) < 0 else Counters(*rises)


# Whether the logs account for an hour of an engine's work. It goes by input tokens, which every route has.


# For clocks that differ a little between gateways and workers.
TOLERANCE = 0.02
# Preflights call each endpoint directly, with a few tokens each time.
PREFLIGHT_TOKENS = 1000


@dataclass(frozen=True, kw_only=True)
class HourAccount:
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
