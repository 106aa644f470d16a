"""Keeps the gateways' spend counters in step with the roll-ups."""

from collections import defaultdict
from collections.abc import Callable
from datetime import date
from decimal import Decimal

from django.utils import timezone

from apps.common.redis import redis
from apps.gateways.models import Key
from apps.usage.queries import month_spend, month_spend_by_key
from tenancy_gateway import spend


def restore_counters() -> None:
    """Rebuilds what Redis has lost. It lowers nothing, since roll-ups run a little behind."""
    _write(spend.raise_to)


def reprice_counters() -> None:
    """After a backdated rate, the month's spend may be lower than the gateways counted."""
    _write(spend.set_to)


def _write(write: Callable[..., None]) -> None:
    today = timezone.localdate()
    month = f"{today:%Y-%m}"
    with redis() as client, client.pipeline(transaction=False) as batch:
        for tenant, amount in month_spend(today).items():
            write(batch, tenant, month, amount)
        for (tenant, lineage), amount in _spend_by_lineage(today).items():
            write(batch, tenant, month, amount, key=lineage)
        batch.execute()


def _spend_by_lineage(today: date) -> dict[tuple[str, str], Decimal]:
    lineages = dict(Key.objects.exclude(monthly_budget=None).values_list("pk", "lineage"))
    totals: dict[tuple[str, str], Decimal] = defaultdict(Decimal)
    for (tenant, key), amount in month_spend_by_key(today).items():
        if key in lineages:
            totals[tenant, lineages[key] or key] += amount
    return totals
