"""From an approval to a live grant."""

from apps.audit.actions import Action
from apps.audit.services import record
from apps.catalog.models import Gateway
from apps.common.permissions import SYSTEM
from apps.gateways import reconciler
from apps.gateways import tasks as gateway
from apps.gateways.drivers import driver_for
from apps.gateways.selectors import gateways_serving
from apps.isolation.models import CheckRun
from apps.isolation.services.gate import needs_check, open_if_checked
from apps.isolation.services.runs import run_gate
from apps.jobs.models import Job
from apps.jobs.registry import JobFailed, Step
from apps.salts import services as salts
from apps.salts.selectors import salt_in_use
from apps.salts.store import SALT_BYTES
from apps.tenants.models import Tenant
from apps.tenants.services.tenants import begin_verifying


def _tenant(job: Job) -> Tenant:
    tenant = Tenant.objects.get(slug=job.tenant)
    if tenant.offboarded:
        raise JobFailed(f"{tenant} was offboarded before this job finished.")
    return tenant


def write_salt(job: Job) -> str:
    salt = salts.ensure_salt(salts.scope_for(tenant=_tenant(job)))
    return f"Version {salt.number}, {SALT_BYTES * 8} random bits."


def read_back(job: Job) -> str:
    tenant = _tenant(job)
    salt = salt_in_use(tenant)
    note = gateway.read_back([tenant], [salt] if salt else [])
    record(SYSTEM, Action.CONFIG_APPLIED, tenant, tenant=tenant.slug, result=note)
    begin_verifying(tenant)
    return note


def check(job: Job) -> str:
    checks = _check_waiting_grants(_tenant(job))
    if not all(each.opens_gate for each in checks):
        # Each grant is gated by itself, so those that passed need not wait. Retry checks the others again.
        _open_grants(_tenant(job))
    return " ".join(f"{each.grant}: {'accepted by security' if each.accepted_by else 'pass'}." for each in checks)


def _check_waiting_grants(tenant: Tenant) -> list[CheckRun]:
    waiting = list(tenant.grants.verifying())
    for pool in dict.fromkeys(grant.pool for grant in waiting if needs_check(grant)):
        run_gate(pool, [grant for grant in waiting if grant.pool == pool])
    return list(CheckRun.objects.standing().filter(grant__in=waiting).order_by("grant"))


def _open_grants(tenant: Tenant) -> None:
    # A proxy may have lost its plug-in since the check, which security can accept days later.
    serving = Gateway.ever_registered.filter(name__in=gateways_serving([tenant]))
    reconciler.confirm([each.name for each in serving if driver_for(each).has_own_store], [tenant])
    # A grant with no check at all is from a later approval, which has its own job.
    obstacles = [open_if_checked(grant) for grant in tenant.grants.verifying().exclude(checks=None)]
    if any(obstacles):
        raise JobFailed(" ".join(filter(None, obstacles)))


def go_live(job: Job) -> str:
    tenant = _tenant(job)
    # This step may be retried long after the check, and the pool may have changed meanwhile.
    _check_waiting_grants(tenant)
    _open_grants(tenant)
    return gateway.read_back([tenant])


STEPS = (
    Step("Write a salt to Vault", write_salt),
    Step("Push the config to the gateway", gateway.push),
    Step("Read it back from every replica", read_back),
    Step("Check isolation", check),
    Step("Go live", go_live),
)
