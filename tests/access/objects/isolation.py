from apps.catalog.models import Pool
from tests.support.runs import make_run

SEEN_BY = {}


def make(people):
    run = make_run(Pool.objects.get(slug="shared"))
    found = {"part": "engine", "stops_calls": False, "exposed_since": run.started_at, "cleared_at": run.finished_at}
    fault = run.pool.faults.create(**found)
    return {"fault": fault.pk, "pool_run": run.pk, "check": run.checks.get(grant__tenant__slug="alpha").pk}
