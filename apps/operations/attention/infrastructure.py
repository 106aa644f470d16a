from collections.abc import Iterator

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.urls import reverse

from apps.accounts.models import User
from apps.audit.models import Entry
from apps.audit.verification import check_head
from apps.catalog.models import Pool
from apps.forwarding import services as forwarding
from apps.gateways.selectors import gateway_status, gateways_in_use
from apps.jobs.kinds import JobKind
from apps.jobs.models import Job, JobState
from apps.operations.attention.items import Item
from apps.tenants.models import Tenant, TenantState


def broken(user: User) -> Iterator[Item]:
    gateways = [gateway_status(name) for name in gateways_in_use()]
    for status in gateways:
        if status.problem:
            which = "Gateway" if status.gateway.is_builtin else f"Gateway {status.gateway}"
            yield Item(f"{which}: {status.problem}", status.driver.page_url)
        elif not status.replicas:
            yield Item("No gateway replica is running", reverse("gateway"))
    for pool in Pool.objects.in_service().with_states():
        if pool.readiness not in ("ready", "failed"):
            yield Item(f"Pool {pool}: {pool.readiness}", pool.get_absolute_url())
    yield from (Item(each.problem, reverse("load")) for each in forwarding.standings() if each.error)
    jobs = _stuck_jobs()
    if any(status.problem for status in gateways):
        # It would name the same fault again.
        jobs = jobs.exclude(kind=JobKind.PUSH_CONFIG, state=JobState.RETRYING)
    for job in jobs:
        yield Item(f"{job} {'has failed' if job.finished else 'is held up'}", job.get_absolute_url())


def _stuck_jobs() -> QuerySet[Job]:
    later = Job.objects.filter(kind=OuterRef("kind"), subject=OuterRef("subject"), pk__gt=OuterRef("pk"))
    # One that only waits for its turn has made no attempt.
    stopped = Q(state=JobState.FAILED) | Q(state=JobState.RETRYING, attempts__gt=0)
    offboarded = Tenant.objects.filter(state=TenantState.OFFBOARDED).values("slug")
    # Offboarding ends a tenant's other jobs, but its own must finish: until then the salt is not destroyed.
    moot = Q(tenant__in=offboarded, state=JobState.FAILED) & ~Q(kind=JobKind.OFFBOARD)
    return Job.objects.filter(~Exists(later), stopped).exclude(moot)


def audit_head(user: User) -> Iterator[Item]:
    # The head file is made with the first entry.
    if (finding := check_head()[1]) and Entry.objects.exists():
        yield Item(finding.message, reverse("audit"))
