from collections import Counter
from collections.abc import Iterable

from apps.isolation.services import POOL_CHECK, run_check
from apps.jobs.kinds import JobKind
from apps.jobs.models import Job
from apps.jobs.registry import Step, define
from apps.tenants.models import Grant


def check_grants(grants: Iterable[Grant], occasion: str) -> str:
    verdicts = Counter(run_check(grant, occasion).verdict for grant in grants)
    if not verdicts:
        return "There was no grant to check."
    return "Verdicts: " + ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()) + "."


def check_tenant(job: Job) -> str:
    return check_grants(Grant.objects.live().filter(tenant__slug=job.tenant), "On request")


def check_pool(job: Job) -> str:
    return check_grants(Grant.objects.live().filter(pool=job.arguments["pool"]), POOL_CHECK)


define(JobKind.CHECK_TENANT, Step("Check the cache against the canary tenant", check_tenant))
define(JobKind.RECHECK_POOL, Step("Check the cache of every tenant on the pool", check_pool))
