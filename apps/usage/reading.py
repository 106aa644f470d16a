"""Reads the coarsest roll-up that can answer. PostgreSQL adds the rows up, and each group is priced here."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Any

from django.db.models import F, Func, IntegerField, Max, Min, Q, QuerySet, Sum, Value

from apps.catalog.models import Rate
from apps.catalog.services import PriceList
from apps.usage import clock
from apps.usage.fields import Merged
from apps.usage.histogram import Histogram
from apps.usage.models import DailyFleetUsage, DailyUsage, HourlyFleetUsage, HourlyUsage
from apps.usage.periods import Window
from apps.usage.totals import COUNTS, Summary, Totals

# For each step of a window. None where there was no call.
Steps = list[Summary | None]
Groups = dict[tuple[Any, ...], Summary]


@dataclass(frozen=True)
class Selection:
    """An empty field stands for all."""

    tenant: str = ""
    key: str = ""
    model: str = ""
    pool: str = ""

    @property
    def filter(self) -> Q:
        return Q(**{name: value for name, value in asdict(self).items() if value})


class Reader:
    def __init__(self, selection: Selection) -> None:
        self.selection = selection

    @cached_property
    def prices(self) -> PriceList:
        return PriceList(self._rates)

    def series(self, window: Window) -> Steps:
        fleet = not (self.selection.tenant or self.selection.key)
        bounds = [*window.steps, window.end]
        rows: QuerySet[Any]
        if all(bound == clock.floor_day(bound) for bound in bounds):
            days = [clock.day_of(bound) for bound in bounds]
            rows = (DailyFleetUsage if fleet else DailyUsage).objects.filter(day__gte=days[0], day__lt=days[-1])
            rows = rows.annotate(step=_place("day", days))
        else:
            rows = (HourlyFleetUsage if fleet else HourlyUsage).objects.filter(_hours(window.start, window.end))
            rows = rows.annotate(step=_place("hour", bounds))
        found = self._add_up([rows], ["step"])
        return [usage if (usage := found.get((step,))) and usage.calls else None for step in range(1, len(bounds))]

    def totals(self, start: datetime, end: datetime, *by: str) -> Groups:
        """Of whole hours, grouped by any of tenant, key, model and pool."""
        first, last = clock.ceil_day(start), clock.floor_day(end)
        if first >= last:
            return self.details(start, end, *by)
        days = DailyUsage.objects.filter(day__gte=clock.day_of(first), day__lt=clock.day_of(last))
        ends = HourlyUsage.objects.filter(_hours(start, first) | _hours(last, end))
        return self._add_up([days] if (first, last) == (start, end) else [days, ends], by)

    def details(self, start: datetime, end: datetime, *by: str) -> Groups:
        """The same, grouped by any column of the hourly roll-up."""
        return self._add_up([HourlyUsage.objects.filter(_hours(start, end))], by)

    @cached_property
    def _rates(self) -> list[Rate]:
        return list(Rate.objects.select_related("pool", "model"))

    def _add_up(self, sources: list[QuerySet[Any]], by: Sequence[str]) -> Groups:
        found: Groups = defaultdict(Summary)
        for rows in sources:
            for row in self._priceable(rows, by):
                counts = {name: row[f"{name}__sum"] for name in COUNTS}
                totals = Totals(**counts, ttft=Histogram(row["times"]), last_at=row["last_at__max"])
                rate = self.prices.rate(row["pool"], row["model"], row["day__min"])
                found[tuple(row[name] for name in by)].charge(totals, rate)
        return dict(found)

    def _priceable(self, rows: QuerySet[Any], by: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Days between two changes of rate have one price, so they need not come apart."""
        changes = sorted({date.min, *(rate.starts_on for rate in self._rates)})
        groups = rows.filter(self.selection.filter).values(
            *dict.fromkeys([*by, "pool", "model"]), rates=_place("day", changes)
        )
        return iter(groups.annotate(*(Sum(name) for name in COUNTS), Min("day"), Max("last_at"), times=Merged("ttft")))


def _hours(start: datetime, end: datetime) -> Q:
    return Q(hour__gte=start, hour__lt=end)


def _place(column: str, bounds: Sequence[date]) -> Func:
    """How many of the bounds a row has reached."""
    return Func(F(column), Value(bounds), function="width_bucket", output_field=IntegerField())
