"""The figures behind a tenant's Usage tab."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TypeVar

from django.utils import timezone

from apps.tenants.models import Tenant
from apps.usage import clock, selectors, slowness
from apps.usage.events import Event, events
from apps.usage.histogram import Histogram
from apps.usage.models import CacheUse, PromptBand
from apps.usage.periods import Window
from apps.usage.problems import Problem, problems
from apps.usage.selectors import RollUpReader, Selection, Steps
from apps.usage.spend import Spend
from apps.usage.totals import Summary

Group = TypeVar("Group")


@dataclass(frozen=True)
class Step:
    start: datetime
    usage: Summary


@dataclass(frozen=True)
class Finding:
    stretch: slowness.SlowStretch
    reasons: list[str]


class Board:
    """Usage over time, of one tenant or of all."""

    def __init__(self, selection: Selection, window: Window) -> None:
        self.selection = selection
        self.window = window
        self.reader = RollUpReader(selection)
        self.now = timezone.now()

    @cached_property
    def steps(self) -> Steps:
        return self.reader.series(self.window)

    @property
    def series(self) -> list[Step]:
        return [Step(start, usage) for start, usage in zip(self.window.steps, self.steps, strict=True) if usage]

    @cached_property
    def total(self) -> Summary:
        return Summary.of(*filter(None, self.steps))


class Dashboard(Board):
    def __init__(self, tenant: Tenant, selection: Selection, window: Window) -> None:
        super().__init__(selection, window)
        self.tenant = tenant
        # Read before the figures, so that a call that lands in between is picked up by the next poll.
        self.calls_ever = selectors.calls_ever(tenant.slug)

    @property
    def version(self) -> str:
        """Changes with each call, and each hour as the window moves on."""
        return f"{self.calls_ever}-{clock.floor_hour(self.now):%Y%m%d%H}"

    @property
    def misses_objective(self) -> bool:
        objective, p95 = self.tenant.ttft_objective_ms, self.total.ttft.p95
        return objective is not None and p95 is not None and p95 > objective

    @cached_property
    def spend(self) -> Spend:
        """Of this month, or of the one in which an earlier period ended."""
        if self.window.end > self.now:
            return Spend(self.tenant, clock.day_of(self.now), self.now)
        return Spend(self.tenant, self.window.last_day, self.now)

    @cached_property
    def problems(self) -> list[Problem]:
        return problems(self.selection, self.window)

    @property
    def events(self) -> list[Event]:
        return [event for event in self._events if event.time >= self.window.start]

    @cached_property
    def by_size_and_cache(self) -> dict[tuple[PromptBand, CacheUse], Histogram]:
        """TTFT where there is any, the smallest prompts first."""
        cells = self.reader.details(self.window.start, self.window.end, "prompt_band", "cache")
        timed = sorted(cell for cell, usage in cells.items() if usage.ttft.samples)
        return {(PromptBand(band), CacheUse(cache)): cells[band, cache].ttft for band, cache in timed}

    @property
    def by_size(self) -> dict[PromptBand, Histogram]:
        return _merged((band, times) for (band, _), times in self.by_size_and_cache.items())

    @property
    def by_cache(self) -> dict[CacheUse, Histogram]:
        return _merged((cache, times) for (_, cache), times in self.by_size_and_cache.items())

    @cached_property
    def findings(self) -> list[Finding]:
        """The latest slow stretch, and the one with the most slow calls."""
        objective = self.tenant.ttft_objective_ms
        stretches = slowness.slow_stretches(self.window, self.steps, objective)
        end = min(self.window.end, clock.next_hour(clock.floor_hour(self.now)))
        if not self.window.hourly and self.window.start < end:
            # A slow morning can vanish in its day's figure, so the last week is looked at by the hour.
            week = Window.between(max(self.window.start, end - slowness.USUAL), end, self.window.zone)
            hours = slowness.slow_stretches(week, self.reader.series(week), objective)
            stretches = [each for each in stretches if not hours or each.window.end <= week.start] + hours
        if not stretches:
            return []
        latest, worst = stretches[-1], max(reversed(stretches), key=lambda each: each.slow_calls)
        chosen = [latest] if worst is latest else [latest, worst]
        return [Finding(each, slowness.reasons(each, self.reader, self._events)) for each in chosen]

    @cached_property
    def _events(self) -> list[Event]:
        return events(self.tenant, self.window.start - slowness.WARM_UP, self.window.end, self.selection.model)


def _merged(parts: Iterable[tuple[Group, Histogram]]) -> dict[Group, Histogram]:
    found: dict[Group, Histogram] = {}
    for group, times in parts:
        found.setdefault(group, Histogram()).merge(times)
    return found
