"""A missed TTFT objective, and a slowdown that the tenant's own prompts do not explain."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from statistics import fmean

from apps.monitoring.detectors.finding import Finding, when
from apps.usage.clock import HOUR
from apps.usage.histogram import Histogram
from apps.usage.templatetags.usage import milliseconds

# A cache is cold for about this long after its salt has changed.
WARMING = timedelta(hours=1)
FEWEST_SAMPLES = 20
FEWEST_IN_BASELINE = 30
# Standard errors by which the share of slow calls must pass 5%, since the test is repeated all day.
CERTAINTY = 3
SLOWER = 2
NOTICEABLE_MS = 100


@dataclass(frozen=True)
class Cell:
    """An hour's calls of one kind: the same model, pool, band of prompt size and use of the cache."""

    hour: datetime
    kind: Hashable
    calls: int
    uncached_tokens: int
    ttft: Histogram


@dataclass
class _Sum:
    calls: int = 0
    uncached_tokens: int = 0
    ttft: Histogram = field(default_factory=Histogram)

    @classmethod
    def of(cls, cells: Iterable[Cell]) -> "_Sum":
        whole = cls()
        for cell in cells:
            whole.calls += cell.calls
            whole.uncached_tokens += cell.uncached_tokens
            whole.ttft.merge(cell.ttft)
        return whole

    @property
    def prompt(self) -> float:
        return self.uncached_tokens / max(self.calls, 1)

    def at(self, percent: int) -> float:
        return self.ttft.percentile(percent) or 0

    @property
    def mean(self) -> float:
        """Without the extremes."""
        return fmean(map(self.at, range(5, 100, 10)))


def missed_objective(
    cells: Sequence[Cell], hour: datetime, objective_ms: int, rotated_at: datetime | None = None
) -> Finding | None:
    """Judges the hour under way and the one before. For a quiet tenant it adds earlier ones, up to six in all."""
    warm = [cell for cell in cells if not _cold(cell.hour, rotated_at)]
    if _Sum.of(cell for cell in warm if cell.hour >= hour - HOUR).at(95) <= objective_ms:
        return None
    for hours_back in range(1, 6):
        start = hour - hours_back * HOUR
        recent = _Sum.of(cell for cell in warm if cell.hour >= start)
        if (samples := recent.ttft.samples) >= FEWEST_SAMPLES:
            break
    else:
        return None
    # A few slow calls among a few dozen put p95 over any objective by chance, so a lower percentile must be over too.
    if recent.at(math.floor(95 - 100 * CERTAINTY * math.sqrt(0.05 * 0.95 / samples))) <= objective_ms:
        return None
    evidence = [
        ("TTFT at p95", milliseconds(recent.at(95))),
        ("Objective", milliseconds(objective_ms)),
        ("TTFT at p50", milliseconds(recent.at(50))),
        ("Streamed calls", f"{samples:,} since {when(start)}"),
        ("Uncached input", f"{recent.prompt:,.0f} tokens a call"),
    ]
    advice = "The usage page shows whether prompts grew or cache hits fell. If neither did, ask an operator."
    return Finding("TTFT is over its objective", advice, evidence)


def slowdown(cells: Sequence[Cell], hour: datetime) -> Finding | None:
    """Compares like with like, so a cold cache or longer prompts are no slowdown. Earlier cells are the baseline."""
    baseline = _by_kind(cell for cell in cells if cell.hour < hour - HOUR)
    return _slower_since(hour, cells, baseline) or _slower_since(hour - HOUR, cells, baseline)


def _slower_since(start: datetime, cells: Sequence[Cell], baseline: dict[Hashable, _Sum]) -> Finding | None:
    pairs = [
        (baseline[kind], recent)
        for kind, recent in _by_kind(cell for cell in cells if cell.hour >= start).items()
        if recent.ttft.samples and kind in baseline and baseline[kind].ttft.samples >= FEWEST_IN_BASELINE
    ]
    compared = sum(recent.ttft.samples for _, recent in pairs)
    slow = [pair for pair in pairs if _is_slower(*pair)]
    slowed = sum(recent.ttft.samples for _, recent in slow)
    if slowed < FEWEST_SAMPLES or 2 * slowed <= compared:
        return None
    usual, recent = max(slow, key=lambda pair: pair[1].ttft.samples)
    evidence = [
        ("Median TTFT now", f"{milliseconds(recent.at(50))}, over {recent.ttft.samples:,} calls of the commonest kind"),
        ("Usually", f"{milliseconds(usual.at(50))}, over {usual.ttft.samples:,} such calls"),
        ("Uncached input", f"{recent.prompt:,.0f} tokens a call now, and usually {usual.prompt:,.0f}"),
        ("Calls affected", f"{slowed:,} of {compared:,} compared since {when(start)}"),
    ]
    advice = "Neither prompt size nor cache hits explain it. If the tenant is not sending far more, ask an operator."
    return Finding(f"TTFT is {recent.at(50) / usual.at(50):.1f} times what it usually is", advice, evidence)


def _is_slower(usual: _Sum, recent: _Sum) -> bool:
    # A band is wide, and a hit may be one block or the whole prompt.
    expected = max(recent.prompt / max(usual.prompt, 1), 1)
    return (
        recent.at(50) >= SLOWER * expected * usual.at(50)
        and recent.mean >= SLOWER * expected * usual.mean
        and recent.at(50) - usual.at(50) >= NOTICEABLE_MS
    )


def _by_kind(cells: Iterable[Cell]) -> dict[Hashable, _Sum]:
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.kind].append(cell)
    return {kind: _Sum.of(group) for kind, group in groups.items()}


def _cold(hour: datetime, rotated_at: datetime | None) -> bool:
    return rotated_at is not None and rotated_at - HOUR < hour < rotated_at + WARMING
