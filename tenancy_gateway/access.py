"""Who a key belongs to, and which models it may reach."""

from datetime import datetime

from msgspec import Struct

from tenancy_gateway import routes
from tenancy_gateway.refusal import denied, isolation_failed, unknown_key
from tenancy_gateway.snapshot import KeyConfig, PoolConfig, Snapshot, TenantConfig


class Caller(Struct, frozen=True):
    key: KeyConfig
    tenant: TenantConfig


def identify(snapshot: Snapshot, digest: str) -> Caller:
    key = snapshot.keys.get(digest)
    if key is None or key.tenant not in snapshot.tenants:
        raise unknown_key()
    return Caller(key, snapshot.tenants[key.tenant])


def check_standing(caller: Caller, now: datetime) -> None:
    if _has_expired(caller.key.expires_at, now):
        raise denied(401, "expired_api_key", "This API key has expired. Create a new one in the portal.")
    if caller.tenant.suspended and caller.key.probe is None:
        raise denied(403, "tenant_suspended", "This tenant is suspended. Its page in the portal says why.")


def apart_from_its_tenant(caller: Caller) -> Caller:
    """A probe, as the limiter should see it: under its key's own limit, and using up nothing of the tenant's."""
    key = caller.key
    return Caller(KeyConfig(key.id, "_probes", limits=key.limits), TenantConfig(None))


def models(caller: Caller, now: datetime) -> list[str]:
    if probe := caller.key.probe:
        return sorted(probe.models)
    return sorted(name for name in caller.tenant.grants if _granted_pool(caller, name, now))


def pool_for(snapshot: Snapshot, caller: Caller, model: str, now: datetime) -> tuple[str, PoolConfig]:
    name = _granted_pool(caller, model, now)
    if name is None or name not in snapshot.pools:
        # One answer whether or not the model exists, so that nobody can map what others are served.
        raise denied(
            404,
            "model_not_found",
            f"That model does not exist, or this key may not use it. GET {routes.MODELS} lists those it may.",
        )
    return name, snapshot.pools[name]


def check_route(pool: PoolConfig, path: str) -> None:
    if not routes.is_open(pool, path):
        raise denied(
            403,
            "route_closed",
            f"{path} is closed for this model: its pool is shared, and the engine cannot keep tenants' "
            "caches apart on this route. Ask for a dedicated pool.",
        )


def check_isolation(pool: PoolConfig, key: KeyConfig) -> None:
    if pool.closed_to and not key.probe and not pool.closed_to.isdisjoint(("", key.tenant)):
        raise isolation_failed("This tenant's way through the gateway to this model's pool failed an isolation check.")


def _granted_pool(caller: Caller, model: str, now: datetime) -> str | None:
    if probe := caller.key.probe:
        return probe.pool if model in probe.models else None
    grant = caller.tenant.grants.get(model)
    return None if grant is None or _has_expired(grant.expires_at, now) else grant.pool


def _has_expired(expires_at: datetime | None, now: datetime) -> bool:
    return expires_at is not None and expires_at <= now
