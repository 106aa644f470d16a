"""What needs no request to an engine: its version, and the salts that the gateway's replicas hold."""

from apps.gateways import delivery
from apps.gateways.drivers import driver_for
from apps.isolation.checking.plan import Plan
from apps.isolation.results import Area, Result
from apps.salts import store
from apps.salts.models import SaltState, SaltVersion
from tenancy_probe.findings import SHARED_POOL_FLOOR
from tenancy_probe.verdict import Verdict

FIT = "Fit for a shared pool"
SALT_VERSION = "Salt version"


def check_fitness(plan: Plan) -> list[Result]:
    results = []
    for endpoint in plan.endpoints if plan.pool.shared else ():
        if unfit := next((finding for finding in endpoint.findings if finding.blocking), None):
            verdict, reason, remedy = Verdict.FAIL, unfit.message, unfit.remedy
        else:
            verdict, remedy = Verdict.PASS, ""
            reason = f"vLLM {endpoint.engine.version} meets the floor of {SHARED_POOL_FLOOR}."
        results.append(Result(FIT, verdict, reason, remedy, area=Area.ENGINE, endpoint=endpoint.url))
    return results


def check_salt_versions(plan: Plan) -> list[Result]:
    salts = {party.salt for party in plan.judged()}
    in_vault = {salt: store.latest_version(salt.scope_id) for salt in salts}
    leases = driver_for(delivery.name_of(plan.pool.gateway_id)).replicas()
    results = []
    for salt, version in in_vault.items():
        held = {lease.replica: lease.salts.get(str(salt.scope_id), 0) for lease in leases}
        astray = [f"{replica} serves version {number}" for replica, number in held.items() if number != version]
        if astray and not _is_rotating(salt):
            reason = f"Vault holds version {version} of the salt of {salt.scope}, but replica {', '.join(astray)}."
            remedy = "Find out from Vault's audit log who wrote or restored it, then rotate the salt."
            tenants = tuple(party.name for party in plan.parties.values() if party.salt == salt)
            results.append(Result(SALT_VERSION, Verdict.FAIL, reason, remedy, area=Area.ENGINE, tenants=tenants))
    reason = f"Every gateway replica serves the salt versions that Vault holds. Compared: {len(salts) * len(leases)}."
    return results or [Result(SALT_VERSION, Verdict.PASS, reason, area=Area.ENGINE)]


def _is_rotating(salt: SaltVersion) -> bool:
    """Asked last, so that it covers a rotation that began at any time since the plan. That one has its own check."""
    versions = salt.scope.versions
    return versions.filter(state=SaltState.PENDING).exists() or versions.get(pk=salt.pk).state != SaltState.IN_USE
