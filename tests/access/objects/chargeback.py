from datetime import date
from decimal import Decimal

from apps.catalog.models import Pool
from apps.chargeback.models import BillingSettings, Month
from apps.tenants.models import Tenant

SEEN_BY = {}

MARCH = date(2024, 3, 1)


def make(people):
    alpha, pool = Tenant.objects.get(slug="alpha"), Pool.objects.get(slug="shared")
    BillingSettings.objects.create(pk=1, starts_on=MARCH)
    month = Month.objects.create(first_day=MARCH, currency="USD", time_zone="UTC")
    month.statements.create(tenant=alpha, number="ST-0-000001", total=Decimal(0))
    Month.objects.update(state="issued")
    cost = pool.costs.create(name="GPUs", category="accelerators", basis="monthly", amount=1, starts_on=MARCH)
    return {"pool_cost": cost.pk, "adjustment": alpha.adjustments.create(amount=Decimal(1), reason="Test.").pk}
