from apps.isolation.models import Depth
from apps.jobs.registry import JobKind


class CheckTenant(JobKind):
    name, title = "check_tenant", "Check isolation"


class CheckPool(JobKind):
    name, title = "check_pool", "Check a pool"

    pool: int
    occasion: str
    depth: Depth = Depth.STANDARD
    # The one tenant to check, or empty for all.
    only: str = ""
    # Set once the job has made its run.
    run: int | None = None


class RunLoadTest(JobKind):
    name, title = "test_neighbours", "Load-test neighbours"

    test: int
