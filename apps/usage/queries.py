"""Usage and its cost, for pages and other apps. No function's number of queries grows with the tenants.

A span includes its start and not its end. A month is given as any day in it.
"""

from collections import defaultdict
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import F, Max, Q, QuerySet, Sum

from apps.catalog.prices import PriceList
from apps.usage import clock
from apps.usage.forecast import Forecast, first_day_needed, forecast
from apps.usage.histogram import Histogram
from apps.usage.horizon import Horizon
from apps.usage.models import DailyUsage, Record
from apps.usage.reading import Reader, Selection
from apps.usage.totals import COUNTS, Summary, Totals
from tenancy_gateway.record import UsageRecord

# What a rate depends on.
_PRICED_BY = ("pool", "model", "day")
_Priceable = tuple[str, str, date]


def this_month() -> tuple[datetime, datetime]:
    return clock.month_span(clock.today())


def month_by_tenant(month: date) -> dict[str, Summary]:
    """Without TTFT. A tenant that made no call is left out."""
    return {tenant: usage for (tenant,), usage in _month(month, "tenant").items()}


def month_spend(month: date) -> dict[str, Decimal]:
    return {tenant: usage.cost for tenant, usage in month_by_tenant(month).items()}


def month_spend_by_key(month: date) -> dict[tuple[str, str], Decimal]:
    return {(tenant, key): usage.cost for (tenant, key), usage in _month(month, "tenant", "key").items()}


def forecasts(now: datetime) -> dict[str, Forecast]:
    """This month's, for each tenant that has one."""
    costs: dict[str, dict[date, Decimal]] = defaultdict(dict)
    for (tenant, day), usage in _days(first_day_needed(now), clock.day_of(now) + clock.DAY, "tenant", "day").items():
        costs[tenant][day] = usage.cost
    return {tenant: found for tenant, days in costs.items() if (found := forecast(days, now))}


def last_use_by_key(tenant_slug: str) -> dict[str, datetime]:
    """When each key was last presented, whether or not the call was served."""
    rows = DailyUsage.objects.filter(tenant=tenant_slug).exclude(key="")
    return dict(rows.values_list("key").annotate(Max("last_at")))


def calls_ever(tenant_slug: str) -> int:
    """Cheap enough to poll, and it grows whenever there is something new to show."""
    rows = DailyUsage.objects.filter(tenant=tenant_slug)
    return rows.aggregate(calls=Sum(F("requests") + F("refused") + F("failed"), default=0))["calls"]


def by_day(tenant_slug: str, start: date, end: date, prices: PriceList) -> dict[date, Summary]:
    rows = DailyUsage.objects.filter(tenant=tenant_slug, day__gte=start, day__lt=end)
    days: dict[date, Summary] = defaultdict(Summary)
    for row in rows.values(*_PRICED_BY, *COUNTS, "ttft", "last_at"):
        totals = Totals(**{name: row[name] for name in COUNTS}, ttft=Histogram(row["ttft"]), last_at=row["last_at"])
        days[row["day"]].charge(totals, prices.rate(row["pool"], row["model"], row["day"]))
    return dict(days)


def summary(tenant_slug: str, start: datetime, end: datetime, *, model: str = "", key: str = "") -> Summary:
    """Exact for any span: whole days and whole hours come from roll-ups, and the rest from raw records."""
    reader = Reader(Selection(tenant_slug, key, model))
    first, last = clock.ceil_hour(start), clock.floor_hour(end)
    if first >= last:
        first = last = min(first, end)
    whole = Summary.of(*reader.totals(first, last).values())
    if ends := [span for span in ((start, first), (last, end)) if span[0] < span[1]]:
        within = Q(*(Q(time__gte=after, time__lt=before) for after, before in ends), _connector=Q.OR)
        for priceable, totals in _add_up(Record.objects.filter(within, reader.selection.filter, probe=False)).items():
            whole.charge(totals, reader.prices.rate(*priceable))
        # After reading, so that a drop in between is seen.
        _require_raw_records(ends)
    return whole


def _require_raw_records(spans: list[tuple[datetime, datetime]]) -> None:
    horizon = Horizon.load()
    for start, end in spans:
        if not horizon.is_whole(start, end):
            hours = f"{clock.floor_hour(start).isoformat()} to {clock.ceil_hour(end).isoformat()}"
            raise ValidationError(
                f"The request records around {start:%Y-%m-%d %H:%M} UTC were dropped, so only whole hours can be"
                f" counted there, such as {hours}."
            )


def _add_up(records: QuerySet[Record]) -> dict[_Priceable, Totals]:
    groups: dict[_Priceable, Totals] = defaultdict(Totals)
    for values in records.values(*UsageRecord.__struct_fields__).iterator():
        record = UsageRecord(**values)
        groups[record.pool, record.model, clock.day_of(record.time)].add(record)
    return groups


def _month(month: date, *groups: str) -> dict[tuple[str, ...], Summary]:
    return _days(*clock.month_days(month), *groups)


def _days(first: date, following: date, *groups: str) -> dict[tuple[Any, ...], Summary]:
    prices = PriceList.load()
    rows = DailyUsage.objects.filter(day__gte=first, day__lt=following).exclude(tenant="")
    found: dict[tuple[Any, ...], Summary] = defaultdict(Summary)
    for row in rows.values(*dict.fromkeys([*groups, *_PRICED_BY])).annotate(*(Sum(name) for name in COUNTS)):
        totals = Totals(**{name: row[f"{name}__sum"] for name in COUNTS})
        group = tuple(row[name] for name in groups)
        found[group].charge(totals, prices.rate(row["pool"], row["model"], row["day"]))
    return dict(found)
