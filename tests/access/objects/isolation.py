from apps.catalog.models import Pool
from tests.support.runs import make_run

SEEN_BY = {}


def make(people):
    run = make_run(Pool.objects.get(slug="shared"))
    return {"pool_run": run.pk, "check": run.checks.get(grant__tenant__slug="alpha").pk}
