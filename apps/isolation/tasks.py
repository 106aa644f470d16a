from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import timedelta

from django.utils import timezone

from apps.catalog.models import Pool
from apps.common.errors import Unavailable
from apps.isolation.checking.duration import expected_duration
from apps.isolation.models import CheckRun, Depth, Schedule
from apps.isolation.services.renewing import SCHEDULED, renew_stale_proofs
from apps.isolation.services.requesting import FROM_COMMAND_LINE, ON_REQUEST
from apps.isolation.services.running import PoolBusy, run_checks
from apps.jobs.kinds import JobKind
from apps.jobs.models import Job
from apps.jobs.registry import JobFailed, Step, define, schedule
from apps.tenants.models import Grant

# A whole run that keeps breaking off must not load the pool for ever.
MOST_ATTEMPTS = 10


def check_grants(grants: Iterable[Grant], occasion: str, depth: Depth = Depth.GATE) -> str:
    """One run on each pool that they are on."""
    by_pool = defaultdict(list)
    for grant in grants:
        by_pool[grant.pool].append(grant)
    runs = [run_checks(pool, occasion, depth, grants=some) for pool, some in by_pool.items()]
    judged = [grant for some in by_pool.values() for grant in some]
    return _tally(CheckRun.objects.filter(run__in=[run for run in runs if run], grant__in=judged))


def check_tenant(job: Job) -> str:
    return check_grants(Grant.objects.live().filter(tenant__slug=job.tenant), ON_REQUEST, Depth.STANDARD)


def check_pool(job: Job) -> str:
    pool, depth = Pool.objects.get(pk=job.arguments["pool"]), Depth(job.arguments.get("depth", Depth.STANDARD))
    occasion = job.arguments.get("occasion", "Its endpoints changed")
    if occasion == SCHEDULED and not Schedule.load().has_room(timezone.now(), expected_duration(pool, depth)):
        return "The window closed before the run could start. It waits for the next."
    grants, only = pool.grants.current(), job.arguments.get("only")
    try:
        some = list(grants.filter(tenant__slug=only)) if only else None
        run = run_checks(pool, occasion, depth, grants=some) if grants.exists() else None
    except PoolBusy:
        raise
    except Unavailable as error:
        if occasion == FROM_COMMAND_LINE:
            # Somebody is waiting for the answer.
            return f"The run could not finish. {error}"
        if job.attempts >= MOST_ATTEMPTS:
            raise JobFailed(f"The run could not finish. {error}") from None
        raise
    if run is None:
        return _tally([])
    Job.objects.filter(pk=job.pk).update(arguments=job.arguments | {"run": run.pk})
    return _tally(run.checks.all())


def _tally(checks: Iterable[CheckRun]) -> str:
    if not (verdicts := Counter(check.verdict for check in checks)):
        return "There was no grant to check."
    return "Verdicts: " + ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()) + "."


define(JobKind.CHECK_TENANT, Step("Check its isolation on each of its pools", check_tenant))
for kind in (JobKind.CHECK_POOL, JobKind.RECHECK_POOL):
    define(kind, Step("Check engines, exposure, access and every tenant's cache", check_pool))
schedule("renew stale proofs", timedelta(minutes=1), renew_stale_proofs)
