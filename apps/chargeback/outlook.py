"""Where the running month is heading: its whole cost, allocated over the use so far and the use that is expected."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal

from django.utils import timezone

from apps.chargeback.allocation import Use, allocate
from apps.chargeback.analysis import adjusted
from apps.chargeback.books import Book
from apps.chargeback.money import total
from apps.chargeback.sources import Sources
from apps.tenants.models import Tenant, TenantState
from apps.usage import clock
from apps.usage.forecast import BASIS_DAYS, first_day_needed, forecast


@dataclass(frozen=True)
class Outlook:
    """The month's end, with the adjustments that are known by now."""

    pool_cost: Decimal
    by_tenant: dict[str, Decimal]
    charged: Decimal

    @property
    def unallocated(self) -> Decimal:
        return self.pool_cost - self.charged


def outlook(book: Book, sources: Sources) -> Outlook | None:
    """None but for the running month."""
    month, now = book.month, timezone.now()
    today, first = clock.day_of(now), first_day_needed(now)
    if not month.first_day <= today <= month.last_day:
        return None
    uses = sources.uses(first + number * clock.DAY for number in range((today - first).days + 1))
    by_pool = defaultdict(list)
    left = set(Tenant.objects.filter(state=TenantState.OFFBOARDED).values_list("slug", flat=True))
    for use in uses:
        if use.tenant not in left:
            by_pool[use.pool].append(use)
    expected = [use for recent in by_pool.values() for use in _expected(recent, sources, now)]
    period = sources.period(month, whole=True)
    allocation = allocate(period, sources.facts(period), uses + expected)

    by_tenant: dict[str, Decimal] = defaultdict(Decimal)
    for charge in allocation.charges:
        by_tenant[charge.tenant] += charge.amount
    for statement in book.statements:
        by_tenant[statement.tenant.slug] += total((line.amount for line in statement.adjustments), month.unit)
    cost = total((each.amount for each in allocation.costs), month.unit)
    if extra := adjusted(book):
        cost += extra.recurring + extra.one_time
    return Outlook(cost, dict(by_tenant), total(by_tenant.values(), month.unit))


def _expected(uses: Sequence[Use], sources: Sources, now: datetime) -> Iterator[Use]:
    """Forecasts one pool's tokens, and divides them as they were divided in the last two weeks."""
    today = clock.day_of(now)
    daily: dict[date, Decimal] = defaultdict(Decimal)
    mix: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0, 0])
    for use in uses:
        daily[use.day] += sum(use.tokens)
        if (today - use.day).days <= BASIS_DAYS:
            for place, tokens in enumerate(use.tokens):
                mix[use.tenant, use.model][place] += tokens
    if not mix or not (ahead := forecast(daily, now)):
        return
    recent = sum(map(sum, mix.values()))
    so_far = sum(tokens for day, tokens in daily.items() if day >= today.replace(day=1))
    for day, by_then in ahead.by_day.items():
        more, so_far = int(by_then - so_far), by_then
        for (tenant, model), parts in mix.items():
            uncached, cached, output = (part * more // recent for part in parts)
            yield sources.use(tenant, uses[0].pool, model, day, (uncached, cached, output))
