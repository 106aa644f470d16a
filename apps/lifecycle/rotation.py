"""Replacing a salt while its tenants go on calling."""

from django.core.exceptions import ValidationError
from django.db.models import Max, QuerySet

from apps.catalog.models import Pool
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.gateways import tasks as gateway
from apps.isolation.models import CheckRun, Depth
from apps.isolation.services.runs import run_checks, turn_on
from apps.isolation.tasks import tally
from apps.jobs.kinds import JobKind
from apps.jobs.models import UNFINISHED, Job
from apps.jobs.registry import Step
from apps.jobs.services import enqueue
from apps.notifications.services import notify
from apps.salts import services as salts
from apps.salts.models import CacheScope, SaltState, SaltVersion
from apps.salts.selectors import salt_in_use, salts_in_use
from apps.tenants.models import Grant, Tenant

COLD_CACHE = "The prompt cache starts cold, so first calls are slower and cost the uncached rate. No call fails."


@serial()
def rotate_scope(actor: Actor, scope: CacheScope, reason: str, ticket: str = "") -> Job:
    salt = salts.request_salt(actor, scope, reason, ticket)
    return enqueue(JobKind.ROTATE_SALT, scope.job_subject, actor=actor, tenant=scope.tenant_slug, salt=str(salt.pk))


@serial()
def rotate_tenant(actor: Actor, tenant: Tenant, reason: str, ticket: str = "") -> Job:
    """In a sharing group, this rotates the group's salt."""
    require(actor, Permission.ROTATE_SALTS)
    tenant.refresh_from_db()
    if tenant.offboarded or not (salt := salt_in_use(tenant)):
        raise ValidationError(f"{tenant} is {tenant.state}, and has no salt to rotate.")
    return rotate_scope(actor, salt.scope, reason, ticket)


@serial()
def rotate_pool(actor: Actor, pool: Pool, reason: str, ticket: str = "") -> list[Job]:
    require(actor, Permission.ROTATE_SALTS)
    in_use = salts_in_use()
    slugs = pool.grants.current().values_list("tenant__slug", flat=True)
    scopes = dict.fromkeys(in_use[slug].scope for slug in slugs if slug in in_use)
    if not scopes:
        raise ValidationError(f"No tenant on {pool} has a salt to rotate.")
    return [rotate_scope(actor, scope, reason, ticket) for scope in scopes]


def is_served(job: Job) -> bool:
    """Whether every replica serves the job's salt. The check and the clean-up may still be going on."""
    return len(job.notes) > STEPS.index(_SERVE)


def _salt(job: Job) -> SaltVersion:
    return SaltVersion.objects.get(pk=job.arguments["salt"])


def _in_rotation() -> QuerySet[SaltVersion]:
    """The first job to reach a step takes these along, so rotations that are asked for together share their work."""
    jobs = Job.objects.filter(kind=JobKind.ROTATE_SALT, state__in=UNFINISHED)
    return SaltVersion.objects.filter(pk__in=[each["salt"] for each in jobs.values_list("arguments", flat=True)])


def write(job: Job) -> str:
    salt = salts.write_salt(_salt(job), along=list(_in_rotation().filter(state=SaltState.PENDING)))
    return f"Version {salt.number}." if salt.number else "The scope has ended, so nothing was written."


def serve(job: Job) -> str:
    salt = _salt(job)
    # Replicas hold no salt of a scope that has fallen out of use meanwhile.
    in_use = any(each.scope_id == salt.scope_id for each in salts_in_use().values())
    note = gateway.read_back(salt.scope.tenants(), [salt] if in_use else [])
    for tenant in salt.scope.tenants():
        notify(tenant.owners, f"The salt of {tenant} was rotated", body=COLD_CACHE, link=tenant.get_absolute_url())
    return note


def check(job: Job) -> str:
    salt = _salt(job)
    own = Grant.objects.live().filter(tenant__in=salt.scope.tenants())
    for pool in Pool.objects.filter(pk__in=_unchecked(own).values("pool")):
        with turn_on(pool):
            # The run that held the pool may have taken these along.
            if _unchecked(own.filter(pool=pool)).exists():
                run_checks(pool, "After a rotation", Depth.GATE, grants=list(_unchecked(pool.grants.live())))
    return tally(CheckRun.objects.standing().filter(grant__in=own))


def _unchecked(grants: QuerySet[Grant]) -> QuerySet[Grant]:
    """Those whose salt is being rotated, and that no run has judged since it was written."""
    rotating = set(_in_rotation().values_list("pk", flat=True))
    written = {slug: salt.written_at for slug, salt in salts_in_use().items() if salt.pk in rotating}
    rows = (
        grants.filter(tenant__slug__in=written)
        .values_list("pk", "tenant__slug")
        .annotate(Max("checks__run__started_at"))
    )
    return grants.filter(pk__in=[pk for pk, slug, checked in rows if not checked or checked < written[slug]])


def destroy_old(job: Job) -> str:
    salts.destroy_older(_salt(job))
    return ""


_SERVE = Step("Wait until every replica serves it", serve)
STEPS = (
    Step("Write the next salt to Vault", write),
    Step("Push the config to the gateway", gateway.push),
    _SERVE,
    Step("Check isolation", check),
    Step("Destroy the old salt", destroy_old),
)
