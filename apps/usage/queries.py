"""Usage and its cost, for pages and other apps. No function's number of queries grows with the tenants.

A span includes its start and not its end. A month is given as any day in it.
"""

from collections import defaultdict
from datetime import date, datetime
from decimal import Decimal

from django.core.exceptions import ValidationError
from django.db.models import F, Max, Q, QuerySet, Sum

from apps.catalog.services import PriceList
from apps.usage import clock
from apps.usage.horizon import Horizon
from apps.usage.models import DailyUsage, Record
from apps.usage.reading import Reader, Selection
from apps.usage.totals import COUNTS, Summary, Totals
from tenancy_gateway.record import UsageRecord

# What a rate depends on: the pool, the model and the day.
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


def last_use_by_key(tenant_slug: str) -> dict[str, datetime]:
    """When each key was last presented, whether or not the call was served."""
    rows = DailyUsage.objects.filter(tenant=tenant_slug).exclude(key="")
    return dict(rows.values_list("key").annotate(Max("last_at")))


def calls_ever(tenant_slug: str) -> int:
    """Cheap enough to poll, and it grows whenever there is something new to show."""
    rows = DailyUsage.objects.filter(tenant=tenant_slug)
    return rows.aggregate(calls=Sum(F("requests") + F("refused") + F("failed"), default=0))["calls"]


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
    """Not through a `Reader`, which would merge histograms that nobody reads here."""
    prices, (first, following) = PriceList.load(), clock.month_days(month)
    rows = DailyUsage.objects.filter(day__gte=first, day__lt=following).exclude(tenant="")
    found: dict[tuple[str, ...], Summary] = defaultdict(Summary)
    for row in rows.values(*groups, "pool", "model", "day").annotate(*(Sum(name) for name in COUNTS)):
        totals = Totals(**{name: row[f"{name}__sum"] for name in COUNTS})
        group = tuple(row[name] for name in groups)
        found[group].charge(totals, prices.rate(row["pool"], row["model"], row["day"]))
    return dict(found)
