"""Adds records to the hourly and daily roll-ups."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import NamedTuple

import msgspec
from django.db import connection

from apps.usage import clock
from apps.usage.models import CacheUse, DailyUsage, HourlyUsage, PromptBand, RollUp
from apps.usage.totals import COUNTS, Totals
from tenancy_gateway.record import Outcome, UsageRecord

_BANDS = PromptBand.values


class _Day(NamedTuple):
    tenant: str
    key: str
    model: str
    pool: str
    day: date


class _Hour(NamedTuple):
    tenant: str
    key: str
    model: str
    pool: str
    day: date
    hour: datetime
    outcome: Outcome
    prompt_band: int
    cache: CacheUse


def add(records: Iterable[UsageRecord]) -> None:
    """Call this in the transaction that stored them."""
    hours: dict[_Hour, Totals] = defaultdict(Totals)
    for record in records:
        if not record.probe:
            hours[_hour_of(record)].add(record)
    days: dict[_Day, Totals] = defaultdict(Totals)
    for hour, totals in hours.items():
        days[_Day(hour.tenant, hour.key, hour.model, hour.pool, hour.day)].merge(totals)
    if hours:
        _add_rows(HourlyUsage, _Hour._fields, hours)
        _add_rows(DailyUsage, _Day._fields, days)


def _hour_of(record: UsageRecord) -> _Hour:
    size = PromptBand.UNKNOWN if record.input_tokens is None else record.input_tokens
    if record.cached_tokens is None:
        cache = CacheUse.UNKNOWN
    else:
        cache = CacheUse.HIT if record.cached_tokens else CacheUse.MISS
    return _Hour(
        tenant=record.tenant,
        key=record.key,
        model=record.model,
        pool=record.pool,
        day=clock.day_of(record.time),
        hour=clock.floor_hour(record.time),
        outcome=record.outcome,
        prompt_band=_BANDS[bisect_right(_BANDS, size) - 1],
        cache=cache,
    )


def _add_rows(
    model: type[RollUp], dimensions: tuple[str, ...], cells: Mapping[_Hour, Totals] | Mapping[_Day, Totals]
) -> None:
    rows = [
        cell._asdict()
        | {name: getattr(totals, name) for name in COUNTS}
        | {"ttft": totals.ttft.counts, "last_at": totals.last_at}
        for cell, totals in cells.items()
    ]
    table, key = model._meta.db_table, ", ".join(dimensions)
    sums = ", ".join(f"{name} = stored.{name} + excluded.{name}" for name in COUNTS)
    with connection.cursor() as cursor:
        # In key order, so that two consumers lock the same rows in the same order.
        cursor.execute(
            f"""
            INSERT INTO {table} AS stored
            SELECT * FROM jsonb_populate_recordset(NULL::{table}, %s) ORDER BY {key}
            ON CONFLICT ({key}) DO UPDATE SET
                {sums},
                last_at = greatest(stored.last_at, excluded.last_at),
                ttft = stored.ttft || (
                    SELECT coalesce(jsonb_object_agg(
                        bucket, count::bigint + coalesce((stored.ttft -> bucket)::bigint, 0)
                    ), '{{}}')
                    FROM jsonb_each(excluded.ttft) AS added (bucket, count)
                )
            """,
            [msgspec.json.encode(rows).decode()],
        )
