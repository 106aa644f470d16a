"""Wanted against applied, for each replica."""

from dataclasses import dataclass

from apps.audit.actions import Action
from apps.audit.models import Entry
from apps.common.errors import Unavailable
from apps.gateways.drivers import driver_for
from apps.gateways.models import Gateway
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

    @property
    def applied(self) -> bool:
        return bool(self.replicas) and all(replica.applied for replica in self.replicas)

    @property
    def state(self) -> str:
        if self.error or not self.replicas:
            return "unreachable"
        return "applied" if self.applied else "behind"


def gateway_status() -> GatewayStatus:
    gateway = Gateway.builtin()
    tenants = wanted_snapshot(gateway.name).tenants.values()
    salts = {tenant.salt.scope: tenant.salt.version for tenant in tenants if tenant.salt}
    try:
        leases, error = driver_for(gateway).replicas(), gateway.error
    except Unavailable as failure:
        leases, error = [], str(failure)

    replicas = []
    for lease in leases:
        held = sum(lease.salts.get(scope) == version for scope, version in salts.items())
        replicas.append(ReplicaStatus(lease, held, lease.version >= gateway.wanted_version and held == len(salts)))
    repairs = list(Entry.objects.filter(action=Action.DRIFT_REPAIRED, target_id=gateway.name)[:10])
    return GatewayStatus(gateway, len(salts), replicas, error, repairs)
