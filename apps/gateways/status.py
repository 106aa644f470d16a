"""Wanted against applied, for each replica."""

from dataclasses import dataclass

from apps.audit.actions import Action
from apps.audit.models import Entry
from apps.common.errors import Unavailable
from apps.gateways.drivers import driver_for
from apps.gateways.models import BUILTIN, Gateway, LiteLLM
from apps.gateways.wanted import wanted_snapshot
from tenancy_gateway.channel import Lease


@dataclass(frozen=True)
class ReplicaStatus:
    lease: Lease
    salts_held: int
    applied: bool


@dataclass(frozen=True)
class GatewayStatus:
    gateway: Gateway
    salts_wanted: int
    replicas: list[ReplicaStatus]
    error: str
    repairs: list[Entry]
    litellm: LiteLLM | None = None

    @property
    def applied(self) -> bool:
        in_step = not self.litellm or bool(self.litellm.compared_at and not self.error)
        return in_step and bool(self.replicas) and all(replica.applied for replica in self.replicas)

    @property
    def problem(self) -> str:
        return self.error or next((each.lease.problem for each in self.replicas if each.lease.problem), "")

    @property
    def state(self) -> str:
        if self.error or not self.replicas:
            return "needs attention" if self.litellm else "unreachable"
        if self.litellm and self.litellm.observe_only:
            return "observing"
        return "applied" if self.applied else "behind"


def gateway_status(name: str = BUILTIN) -> GatewayStatus:
    gateway, wanted = Gateway.named(name), wanted_snapshot(name)
    litellm = None if name == BUILTIN else LiteLLM.ever_registered.get(name=name)
    references = [wanted.unadopted_salt, *(tenant.salt for tenant in wanted.tenants.values())]
    salts = {salt.scope: salt.version for salt in references if salt}
    engine_keys = {slug: pool.engine_key_version for slug, pool in wanted.pools.items() if pool.engine_key_version}
    try:
        leases, error = driver_for(name).replicas(), gateway.error
    except Unavailable as failure:
        leases, error = [], str(failure)
    if litellm:
        error = error or litellm.error or _silent_proxies(litellm, leases)

    replicas = []
    for lease in leases:
        held = sum(lease.salts.get(scope) == version for scope, version in salts.items())
        has_secrets = held == len(salts) and engine_keys.items() <= lease.engine_keys.items()
        replicas.append(ReplicaStatus(lease, held, lease.version >= gateway.wanted_version and has_secrets))
    repairs = list(Entry.objects.filter(action=Action.DRIFT_REPAIRED, target_id=gateway.name)[:10])
    return GatewayStatus(gateway, len(salts), replicas, error, repairs, litellm)


def _silent_proxies(litellm: LiteLLM, leases: list[Lease]) -> str:
    """A lease lapses within a minute, long before the next comparison would notice."""
    reporting, total = len({lease.proxy for lease in leases}), len(litellm.proxies)
    if reporting >= total:
        return ""
    return f"The plug-in reports in from {reporting} of {total} proxies. The rest are down, or run without it."
