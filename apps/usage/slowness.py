"""When a tenant was slow, and why. It reads the tenant's own calls only, so it can tell nothing of a neighbour."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import groupby
from statistics import fmean, median

from apps.usage import clock
from apps.usage.events import Event, EventKind
from apps.usage.periods import Window
from apps.usage.selectors import Groups, RollUpReader, Steps
from apps.usage.templatetags.usage import counted, milliseconds
from apps.usage.totals import Summary

# A percentile of fewer says little.
FEWEST_SAMPLES = 5
# Among fewer than 20 calls, p95 is the slowest one, and that alone makes no slow stretch.
FEWEST_SLOW_CALLS = 2
# What a slow stretch is compared with.
USUAL = timedelta(days=7)
# How long a cold cache is blamed on what emptied it.
WARM_UP = timedelta(hours=2)
# Smaller changes than these are not offered as reasons.
NOTABLE_RATIO = 1.3
NOTABLE_POINTS = 10
SURGE_RATIO = 2
# Without an objective, a step is slow if its p95 is this many times the usual step's.
SLOW_RATIO = 2


@dataclass(frozen=True)
class SlowStretch:
    window: Window
    usage: Summary
    # The p95 that it exceeded.
    limit: float
    is_objective: bool

    @property
    def slow_calls(self) -> int:
        return self.usage.ttft.over(self.limit)

    @property
    def headline(self) -> str:
        bar = f"the objective of {milliseconds(self.limit)}" if self.is_objective else "twice the usual"
        return (
            f"Slow {self.window.in_words}: p95 was {milliseconds(self.usage.ttft.p95)}"
            f" in {counted(self.usage.ttft.samples, 'streamed call')}, which is over {bar}."
        )


def slow_stretches(window: Window, steps: Steps, objective: int | None) -> list[SlowStretch]:
    """Each run of slow steps, the earliest first."""
    p95s = [usage.ttft.p95 if usage and usage.ttft.samples >= FEWEST_SAMPLES else None for usage in steps]
    if not any(p95s):
        return []
    limit = objective or SLOW_RATIO * median(filter(None, p95s))
    found = []
    for slow, run in groupby(range(len(steps)), lambda step: (p95s[step] or 0) > limit):
        if slow:
            numbers = list(run)
            usage = Summary.of(*filter(None, (steps[number] for number in numbers)))
            found.append(SlowStretch(window.part(numbers[0], numbers[-1]), usage, limit, bool(objective)))
    return [each for each in found if each.slow_calls >= FEWEST_SLOW_CALLS]


def reasons(stretch: SlowStretch, reader: RollUpReader, events: Sequence[Event]) -> list[str]:
    window = stretch.window
    then = reader.details(window.start, window.end, "model", "prompt_band", "cache")
    before = reader.details(window.start - USUAL, window.start, "model", "prompt_band", "cache")
    usual = Summary.of(*before.values())
    found = [_emptied(event, window) for event in events if window.start - WARM_UP <= event.time < window.end]
    if usual.ttft.samples < FEWEST_SAMPLES or not (usual.requests and stretch.usage.requests):
        return [*found, "The 7 days before have too few calls to compare with."]
    found += _own_traffic(stretch, usual, reader)
    if (ratio := _like_for_like(then, before)) >= NOTABLE_RATIO:
        found.append(
            f"Calls of the same model, size and cache use took about {ratio:.1f} times as long as usual, so the engine"
            " itself was slower. An operator can see what it was doing."
        )
    return found or [
        f"{stretch.slow_calls:,} of those calls took over {milliseconds(stretch.limit)}. Nothing stands out against the"
        f" 7 days before, when p95 was {milliseconds(usual.ttft.p95)}. TTFT by prompt size shows which calls are slow."
    ]


def _emptied(event: Event, window: Window) -> str:
    effect = "which empties your prefix cache" if event.kind is EventKind.ROTATION else "and began with an empty cache"
    return f"{event.text} on {window.write(event.time)}, {effect}."


def _own_traffic(stretch: SlowStretch, usual: Summary, reader: RollUpReader) -> Iterator[str]:
    usage, window = stretch.usage, stretch.window
    size, usual_size = usage.input_tokens / usage.requests, usual.input_tokens / usual.requests
    if usual_size and size >= NOTABLE_RATIO * usual_size:
        yield f"Prompts were longer: {size:,.0f} tokens on average, against {usual_size:,.0f} in the 7 days before."
    hits, usual_hits = usage.hit_ratio, usual.hit_ratio
    if hits is not None and usual_hits is not None and usual_hits - hits >= NOTABLE_POINTS:
        yield f"Less came from the cache: {hits:.0f}% of input tokens, against {usual_hits:.0f}% in the 7 days before."
    # Against the same time of day, since every morning is busier than the night.
    if (length := window.end - window.start) <= clock.DAY:
        hours = reader.details(window.start - USUAL, window.start, "hour")
        by_day = [0] * USUAL.days
        for (hour,), each in hours.items():
            days, rest = divmod(hour - window.start, clock.DAY)
            by_day[days] += each.calls if rest < length else 0
        if (most := max(by_day)) and usage.calls >= SURGE_RATIO * most:
            yield f"You sent more: {usage.calls:,} calls, against at most {most:,} at that time in the 7 days before."


def _like_for_like(then: Groups, before: Groups) -> float:
    """Median TTFT over the usual one, averaged over kinds of call. 0 where there is too little to compare."""
    ratios, samples = [], []
    for kind, usage in then.items():
        usual = before.get(kind, Summary())
        if usage.ttft.p50 and usual.ttft.p50 and usual.ttft.samples >= FEWEST_SAMPLES:
            # A band of sizes is wide, and the engine is not to blame for more work within it.
            more_work = max(_uncached_a_call(usage) / _uncached_a_call(usual), 1)
            ratios.append(usage.ttft.p50 / usual.ttft.p50 / more_work)
            samples.append(usage.ttft.samples)
    return fmean(ratios, samples) if sum(samples) >= FEWEST_SAMPLES else 0


def _uncached_a_call(usage: Summary) -> float:
    return max((usage.input_tokens - usage.cached_tokens) / max(usage.requests, 1), 1)
