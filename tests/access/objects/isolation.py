from apps.isolation.services import record_check
from apps.tenants.models import Grant

SEEN_BY = {}


def make(people):
    return {"check": record_check(Grant.objects.get(tenant__slug="alpha"), [], occasion="Test", salt_version=1).pk}
