"""Times closing and issuing a large month, and closing the next after late logs. It ends with one JSON line.

python -m benchmarks.chargeback [--tenants N] [--requests N]
"""

import argparse
import json
import time
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from random import Random

from benchmarks.usage.database import servers

FIRST, SECOND = date(2024, 3, 1), date(2024, 4, 1)
POOLS = ("rate-card", "recovery")
KEYS = ("production", "staging")


def set_up(tenants: int) -> list[str]:
    from apps.catalog.models import Pool
    from apps.chargeback import services as chargeback_services
    from apps.chargeback.models import PoolCost
    from apps.common.permissions import SYSTEM
    from apps.tenants.models import Tenant
    from tests.support.factories import data_class, make_pool, make_rate

    chargeback_services.change_settings(SYSTEM, starts_on=FIRST)
    for slug in POOLS:
        pool = make_pool(slug)
        make_rate(pool)
        make_rate(pool, ("1.2", "0.12", "4.8"), starts_on=FIRST.replace(day=16))
        cost = {"name": "GPUs", "category": "accelerators", "basis": "hourly", "accelerators": 8}
        chargeback_services.save_cost(SYSTEM, PoolCost(pool=pool), **cost, amount=Decimal("2.1"), starts_on=FIRST)
    recovery = {"method": "cost_recovery", "idle": "spread", "capacity": Decimal(50)}
    chargeback_services.set_method(SYSTEM, Pool.objects.get(slug="recovery"), starts_on=FIRST, **recovery)
    internal, slugs = data_class("internal"), [f"tenant-{number}" for number in range(tenants)]
    Tenant.objects.bulk_create(Tenant(slug=slug, name=slug, cost_centre=slug, data_class=internal) for slug in slugs)
    return slugs


def add_roll_ups(slugs: list[str], month: date, requests: int) -> int:
    """As ingest would leave them if every key were used on every day. Returns the number of rows."""
    from apps.usage import clock
    from apps.usage.models import DailyUsage
    from apps.usage.totals import COUNTS

    first, following = clock.month_days(month)
    days = [first + number * clock.DAY for number in range((following - first).days)]
    cells = [(slug, POOLS[place % 2], key, day) for place, slug in enumerate(slugs) for key in KEYS for day in days]
    random, (each, left_over) = Random(month.toordinal()), divmod(requests, len(cells))
    rows = []
    for number, (slug, pool, key, day) in enumerate(cells):
        calls = each + (number < left_over)
        prompt, output = calls * random.randint(500, 4000), calls * random.randint(50, 500)
        counts = {"requests": calls, "input_tokens": prompt, "cached_tokens": prompt // 3, "output_tokens": output}
        place = {"tenant": slug, "key": key, "model": "smol", "pool": pool, "day": day}
        rows.append(DailyUsage(**place, **dict.fromkeys(COUNTS, 0) | counts, ttft={}, last_at=clock.midnight(day)))
    DailyUsage.objects.bulk_create(rows, batch_size=5000)
    return len(rows)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return round(time.perf_counter() - started, 2)


def measure(tenants: int, requests: int) -> dict[str, float]:
    from django.db import connection
    from django.db.models import F

    from apps.chargeback import services as chargeback_services
    from apps.chargeback.books import Book
    from apps.chargeback.models import Month
    from apps.common.permissions import SYSTEM
    from apps.usage.models import DailyUsage

    slugs = set_up(tenants)
    rows = add_roll_ups(slugs, FIRST, requests)
    add_roll_ups(slugs, SECOND, requests)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")

    times = {"close_s": seconds(lambda: chargeback_services.close(SYSTEM, FIRST, accept_warnings=True))}
    times["issue_s"] = seconds(lambda: chargeback_services.issue(SYSTEM, FIRST))
    DailyUsage.objects.filter(day=FIRST).update(output_tokens=F("output_tokens") * 2)
    times["close_after_late_logs_s"] = seconds(lambda: chargeback_services.close(SYSTEM, SECOND, accept_warnings=True))

    first, second = (Book.stored(Month.objects.of(day)) for day in (FIRST, SECOND))
    if any(book.charged + book.unallocated != book.pool_cost for book in (first, second)):
        raise SystemExit("The statements do not add up to the pool costs.")
    sizes = {"requests": requests, "roll_up_rows": rows, "statements": len(first.statements), "lines": len(first.lines)}
    return sizes | {"adjustments": sum(line.is_adjustment for line in second.lines)} | times


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the end of a large month.")
    parser.add_argument("--tenants", type=int, default=1000)
    parser.add_argument("--requests", type=int, default=10_000_000, help="in each month")
    options = parser.parse_args()
    with servers():
        print(json.dumps(measure(options.tenants, options.requests)))


if __name__ == "__main__":
    main()
