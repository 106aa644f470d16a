"""Times the dashboards over HTTP, and holds their percentiles against exact ones from the raw rows."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random
from statistics import median
from typing import Any

import httpx
from django.db import connection

from benchmarks.usage.errors import BenchmarkError
from benchmarks.usage.traffic import DAYS, KEYS_EACH, POOL_OF_MODEL, TENANTS, key_of

RANDOM_RANGES = 200

_PERCENTILES = ("p50", "p95", "p99")
_EXACT = "count(*), percentile_disc(ARRAY[0.5, 0.95, 0.99]) WITHIN GROUP (ORDER BY ttft_ms)"
_TIMED = "FROM usage_record WHERE time >= %(from)s AND time < %(to)s AND ttft_ms IS NOT NULL AND NOT probe"
_ON_DAY = "time >= day AND time < day + interval '1 day'"

# How many samples there are, and their three percentiles.
Exact = tuple[int, Sequence[float] | None]


@dataclass(frozen=True)
class Portal:
    client: httpx.Client
    start: datetime

    @property
    def month(self) -> dict[str, datetime]:
        return {"from": self.start, "to": self.start + timedelta(days=DAYS)}

    def get(self, route: str, **query: Any) -> Any:
        reply = self.client.get(
            f"/api/v1/{route}", params={name: str(value) for name, value in (self.month | query).items()}
        )
        if reply.status_code != 200:
            raise BenchmarkError(f"{reply.url} answered {reply.status_code}: {reply.text[:300]}")
        return reply.json()


def median_ms(actions: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """They take turns, so that a change in the machine's speed falls on all. The first round is not counted."""
    times: list[list[float]] = [[] for _ in actions]
    for _ in range(rounds + 1):
        for action, taken in zip(actions, times, strict=True):
            began = time.perf_counter()
            action()
            taken.append(1000 * (time.perf_counter() - began))
    return [median(taken[1:]) for taken in times]


def exact_by_day(portal: Portal) -> dict[datetime, Exact]:
    """A subquery for each day reads one partition, and spares the sort that GROUP BY would need."""
    days = "generate_series(%(from)s, %(to)s - interval '1 day', '1 day') AS day"
    return _exact(portal, f"SELECT * FROM {days}, LATERAL (SELECT {_EXACT} {_TIMED} AND {_ON_DAY}) AS exact")


def exact_by_tenant(portal: Portal) -> dict[str, Exact]:
    return _exact(portal, f"SELECT tenant, {_EXACT} {_TIMED} GROUP BY tenant")


def _exact(portal: Portal, query: str) -> dict[Any, Exact]:
    with connection.cursor() as cursor:
        # Enough to sort in memory, which is such a query at its best.
        cursor.execute("SET work_mem = '1GB'")
        cursor.execute(query, portal.month)
        return {group: (samples, times) for group, samples, times in cursor.fetchall()}


def worst_error(portal: Portal, by_day: Mapping[datetime, Exact], by_tenant: Mapping[str, Exact]) -> float:
    """Over each day of the fleet, each tenant's month, and random ranges of whole hours with random filters."""
    days = {datetime.fromisoformat(step["start"]): step["usage"] for step in portal.get("usage/series/")["series"]}
    tenants = {row["tenant"]: row["usage"] for row in portal.get("usage/tenants/")["tenants"]}
    pairs = [(days[day], exact) for day, exact in by_day.items()]
    pairs += [(tenants[tenant], exact) for tenant, exact in by_tenant.items()]
    random = Random(0)
    pairs += [_random_range(portal, random) for _ in range(RANDOM_RANGES)]
    return max(_error(usage["ttft_ms"], exact) for usage, exact in pairs)


def _random_range(portal: Portal, random: Random) -> tuple[Any, Exact]:
    tenant = random.choice(["", random.choice(TENANTS[:10]), random.choice(TENANTS), random.choice(TENANTS)])
    # An exact answer for the whole fleet is slow, so its ranges are shorter.
    hours = round((DAYS * 24 if tenant else 72) ** random.random())
    start = portal.start + timedelta(hours=random.randint(0, DAYS * 24 - hours))
    span = {"from": start, "to": start + timedelta(hours=hours)}
    filters = {"model": random.choice(list(POOL_OF_MODEL))} if random.random() < 0.4 else {}
    if random.random() < 0.4:
        key, pool = key_of(tenant, random.randrange(KEYS_EACH)), random.choice(list(POOL_OF_MODEL.values()))
        filters |= {"key": key} if tenant else {"pool": pool}
    if tenant:
        usage = portal.get(f"tenants/{tenant}/usage/", **span, **filters)
        filters["tenant"] = tenant
    else:
        usage = portal.get("usage/series/", **span, **filters)["total"]
    with connection.cursor() as cursor:
        matching = "".join(f" AND {name} = %({name})s" for name in filters)
        cursor.execute(f"SELECT {_EXACT} {_TIMED}{matching}", span | filters)
        return usage, cursor.fetchone()


def _error(shown: Mapping[str, Any], exact: Exact) -> float:
    samples, times = exact
    if shown["samples"] != samples:
        raise BenchmarkError(f"A dashboard has {shown['samples']:,} samples where the raw rows have {samples:,}.")
    return max((abs(shown[name] / time - 1) for name, time in zip(_PERCENTILES, times or (), strict=False)), default=0)
