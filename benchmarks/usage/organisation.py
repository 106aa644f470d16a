"""The tenants, pools and rates that the traffic names. Import it once Django is set up."""

from apps.accounts.roles import Role
from apps.accounts.services.tokens import create_token
from apps.tenants.models import Tenant, TenantState
from benchmarks.usage.traffic import POOL_OF_MODEL, TENANTS
from tests.support.factories import data_class, make_pool, make_rate, make_user


def populate() -> str:
    """Returns an auditor's API token."""
    for pool in sorted(set(POOL_OF_MODEL.values())):
        make_rate(make_pool(pool, models=[model for model, its in POOL_OF_MODEL.items() if its == pool]))
    terms = {"data_class": data_class("internal"), "ttft_objective_ms": 1000, "monthly_budget": 5000}
    Tenant.objects.bulk_create(Tenant(slug=slug, name=slug, state=TenantState.LIVE, **terms) for slug in TENANTS)
    return create_token(make_user("auditor@example.com", Role.AUDITOR), name="benchmark")[1]
