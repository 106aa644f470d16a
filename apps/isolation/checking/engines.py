"""What needs no request to an engine: its version, and the salts that the gateway's replicas hold."""

from typing import Any

from apps.catalog.models import Endpoint, Part
from apps.isolation.checking.plan import Plan
from apps.isolation.results import OWN_SALTS, Area, Result
from apps.salts import store
from apps.salts.models import CANARY, SaltState, SaltVersion
from apps.salts.selectors import salts_in_use
from tenancy_gateway.channel import Lease
from tenancy_probe.findings import SHARED_POOL_FLOOR
from tenancy_probe.matrix import listed
from tenancy_probe.verdict import Verdict

FIT = "Fit for a shared pool"
SALT_VERSION = "Salt version"
_OF_A_SALT: dict[str, Any] = {"area": Area.ENGINE, "part": Part.SALT}


def check_fitness(endpoint: Endpoint) -> list[Result]:
    if not endpoint.pool.shared:
        return []
    if unfit := next((finding for finding in endpoint.findings if finding.blocking), None):
        verdict, reason, remedy = Verdict.FAIL, unfit.message, unfit.remedy
    else:
        verdict, remedy = Verdict.PASS, ""
        reason = f"vLLM {endpoint.engine.version} meets the floor of {SHARED_POOL_FLOOR}."
    return [Result(FIT, verdict, reason, remedy, area=Area.ENGINE, endpoint=endpoint.url, part=Part.ENGINE)]


def check_salts(plan: Plan) -> list[Result]:
    leases = plan.driver.replicas()
    return [*_check_versions(plan, leases), *_check_that_they_differ(plan, leases)]


def _check_that_they_differ(plan: Plan, leases: list[Lease]) -> list[Result]:
    """Each replica compares the salts that it holds, so this costs the same for any number of tenants."""
    if silent := [lease.replica for lease in leases if lease.equal_salts is None]:
        reason = f"Replica {listed(silent)} is of an earlier release, so it compares no salts and holds back no engine."
        return [Result(OWN_SALTS, Verdict.INCONCLUSIVE, reason, plan.driver.upgrade_advice, **_OF_A_SALT)]
    scopes, results = {name: salt.scope_id for name, salt in salts_in_use().items()}, []
    for names in sorted({tuple(sorted(names)) for lease in leases for names in lease.equal_salts or ()}):
        here = tuple(name for name in names if name in plan.parties and name != CANARY)
        if here and len({scopes[name] for name in names if name in scopes}) > 1:
            reason = f"The gateway holds one and the same salt for {listed(names)}, which must not share a cache."
            remedy = "Find out from Vault's audit log who wrote it. Rotate these tenants' salts, and check again."
            results.append(Result(OWN_SALTS, Verdict.FAIL, reason, remedy, tenants=here, **_OF_A_SALT))
    reason = "On every gateway replica, no two cache scopes have the same salt."
    return [*results, Result(OWN_SALTS, Verdict.PASS, reason, **_OF_A_SALT)]


def _check_versions(plan: Plan, leases: list[Lease]) -> list[Result]:
    salts = {party.salt for party in plan.judged()}
    in_vault = {salt: store.latest_version(salt.scope_id) for salt in salts}
    results = []
    for salt, version in in_vault.items():
        held = {lease.replica: lease.salts.get(str(salt.scope_id), 0) for lease in leases}
        astray = [f"{replica} serves version {number}" for replica, number in held.items() if number != version]
        if astray and not _is_rotating(salt):
            reason = f"Vault holds version {version} of the salt of {salt.scope}, but replica {', '.join(astray)}."
            remedy = "Find out from Vault's audit log who wrote or restored it, then rotate the salt."
            tenants = tuple(party.name for party in plan.parties.values() if party.salt == salt)
            results.append(Result(SALT_VERSION, Verdict.FAIL, reason, remedy, tenants=tenants, **_OF_A_SALT))
    reason = f"Every gateway replica serves the salt versions that Vault holds. Compared: {len(salts) * len(leases)}."
    return results or [Result(SALT_VERSION, Verdict.PASS, reason, **_OF_A_SALT)]


def _is_rotating(salt: SaltVersion) -> bool:
    """Asked last, so that it covers a rotation that began at any time since the plan. That one has its own check."""
    versions = salt.scope.versions
    return versions.filter(state=SaltState.PENDING).exists() or versions.get(pk=salt.pk).state != SaltState.IN_USE
