from collections import defaultdict
from decimal import Decimal

from django.utils import timezone

from apps.monitoring import episodes, spending
from apps.monitoring.detectors import budget
from apps.monitoring.episodes import Sighting
from apps.monitoring.models import Alert, AlertKind
from apps.tenants.models import Tenant, TopUp
from apps.usage import clock, queries


def watch() -> None:
    now = timezone.now()
    month, _ = clock.month_days(clock.day_of(now))
    tenants = list(Tenant.objects.current().exclude(monthly_budget=None))
    logged, top_ups = queries.month_spend(month), TopUp.objects.in_month(month)
    told = defaultdict(list)
    for alert in Alert.objects.filter(kind=AlertKind.BUDGET, raised_at__gte=clock.midnight(month)):
        told[alert.tenant_id].append(alert.memo)
    # Gateways enforce their own counters, which run ahead of the logs and are restored from them.
    counted = spending.counted([tenant.slug for tenant in tenants], month)

    sightings = []
    for tenant in tenants:
        spent = max(logged.get(tenant.slug, Decimal(0)), counted[tenant.slug])
        finding = budget.detect(
            month,
            spent,
            tenant.monthly_budget or Decimal(0),
            top_ups.get(tenant.slug, Decimal(0)),
            stops=tenant.budget_stops,
            told=told[tenant.pk],
        )
        if finding:
            sightings.append(Sighting(f"{tenant.slug} {month:%Y-%m} {finding.memo['level']}", finding, tenant))
    episodes.update(AlertKind.BUDGET, sightings, now)
