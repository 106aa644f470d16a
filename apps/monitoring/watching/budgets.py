from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from typing import Any

from django.utils import timezone

from apps.gateways.models import Key
from apps.monitoring import episodes, spending
from apps.monitoring.detectors import budget
from apps.monitoring.episodes import Sighting
from apps.monitoring.models import Alert, AlertKind
from apps.tenants.models import Tenant, TopUp
from apps.usage import clock
from apps.usage import selectors as usage_selectors
from tenancy_gateway import spend


def watch() -> None:
    now = timezone.now()
    month, _ = clock.month_days(clock.day_of(now))
    episodes.update(AlertKind.BUDGET, [*_tenants(month), *_keys(month)], now)


def _tenants(month: date) -> Iterator[Sighting]:
    tenants = list(Tenant.objects.current().exclude(monthly_budget=None))
    logged, top_ups, told = usage_selectors.month_spend(month), TopUp.objects.in_month(month), _told(month)
    # Gateways enforce their own counters, which run ahead of the logs and are restored from them.
    counted = spending.counted([spend.subject(tenant.slug) for tenant in tenants], month)
    for tenant in tenants:
        spent = max(logged.get(tenant.slug, Decimal(0)), counted[spend.subject(tenant.slug)])
        finding = budget.detect(
            month,
            spent,
            tenant.monthly_budget or Decimal(0),
            top_ups.get(tenant.slug, Decimal(0)),
            stops=tenant.budget_stops,
            told=told[tenant.slug],
        )
        if finding:
            yield Sighting(f"{tenant.slug} {month:%Y-%m} {finding.memo['level']}", finding, tenant)


def _keys(month: date) -> Iterator[Sighting]:
    """A key and those that it replaced have one counter, so a rotation raises nothing again."""
    budgeted = Key.objects.active().filter(tenant__in=Tenant.objects.current()).exclude(monthly_budget=None)
    keys = {
        spend.subject(key.tenant.slug, key.lineage or key.pk): key
        for key in budgeted.select_related("tenant").order_by("created_at")
    }
    for subject, spent in spending.counted(list(keys), month).items():
        key = keys[subject]
        if finding := budget.detect_for_key(month, spent, key.monthly_budget or Decimal(0), str(key)):
            yield Sighting(f"{subject} {month:%Y-%m} {finding.memo['level']}", finding, key.tenant)


def _told(month: date) -> dict[str, list[dict[str, Any]]]:
    """The memos of the month's alerts, by whose budget they were of."""
    told = defaultdict(list)
    for alert in Alert.objects.filter(kind=AlertKind.BUDGET, raised_at__gte=clock.midnight(month)):
        told[alert.whose_budget].append(alert.memo)
    return told
