"""Helpers for billing tests. Usage is written straight into the daily roll-ups, which is all that billing reads."""

from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import uuid4

from apps.chargeback import services
from apps.chargeback.drafts import book_of
from apps.chargeback.models import Month, PoolCost
from apps.common.permissions import SYSTEM
from apps.usage.models import DailyUsage
from apps.usage.totals import COUNTS

MARCH, APRIL, MAY, JUNE = (date(2024, month, 1) for month in (3, 4, 5, 6))
NOW = datetime(2024, 6, 20, 12, tzinfo=UTC)
MILLION = 10**6


def use(tenant, day, uncached=0, cached=0, output=0, *, pool="shared", **counts):
    """In millions of tokens."""
    tokens = {"input_tokens": uncached + cached, "cached_tokens": cached, "output_tokens": output}
    counts = dict.fromkeys(COUNTS, 0) | {"requests": 1} | {name: n * MILLION for name, n in tokens.items()} | counts
    place = {"tenant": tenant, "key": uuid4().hex, "model": "smol", "pool": pool, "day": day}
    DailyUsage.objects.create(**place, **counts, ttft={}, last_at=NOW)


def add_cost(pool, amount="1000", **values):
    usual = {"name": "GPUs", "category": "accelerators", "basis": "monthly", "starts_on": MARCH}
    return services.save_cost(SYSTEM, PoolCost(pool=pool), amount=Decimal(amount), **usual | values)


def recover(pool, idle="spread", capacity="1", starts_on=MARCH):
    services.set_method(
        SYSTEM, pool, starts_on=starts_on, method="cost_recovery", idle=idle, capacity=Decimal(capacity)
    )


def book(day):
    found = book_of(Month.objects.of(day))
    assert found.charged + found.unallocated == found.pool_cost
    return found


def settle(day):
    services.close(SYSTEM, day, accept_warnings=True)
    services.issue(SYSTEM, day)
    return book(day)


def totals(book):
    return {statement.tenant.slug: str(statement.total) for statement in book.statements}


def adjustments(book):
    lines = [line for line in book.lines if line.is_adjustment]
    return [(line.statement.tenant.slug, line.kind, str(line.amount)) for line in lines]
