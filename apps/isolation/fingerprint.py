"""What a run's verdict depends on. When any part changes, the verdict is about a system that no longer exists.

A new tenant, a rotated salt or one more endpoint like the others changes none of it. Each has a run of its own, and
must not set off one for all.
"""

from collections import defaultdict
from collections.abc import Iterable

from apps.catalog.models import Endpoint, Pool
from apps.gateways.drivers import driver_for, short_digest, source_digest
from apps.salts.models import SaltState
from apps.salts.store import SALT_BYTES
from apps.tenants.models import Grant, Sharer

Fingerprint = dict[str, str]
PARTS = ("engine", "proxy config", "gateway policy", "salt scheme")


def fingerprint(pool: Pool) -> Fingerprint:
    """From the database as it is now, whenever `pool` was loaded."""
    return fingerprints(Pool.objects.filter(pk=pool.pk).select_related("gateway").prefetch_related("endpoints"))[
        pool.pk
    ]


def fingerprints(pools: Iterable[Pool]) -> dict[int, Fingerprint]:
    """By pool id. Load the pools with their gateways and endpoints."""
    sharing: dict[int, set[tuple[int, int]]] = defaultdict(set)
    sharers = Sharer.objects.active().filter(
        group__scope__versions__state=SaltState.IN_USE, tenant__grants__in=Grant.objects.current()
    )
    for pool, group, tenant in sharers.values_list("tenant__grants__pool", "group", "tenant"):
        sharing[pool].add((group, tenant))
    return {
        pool.pk: dict(zip(PARTS, [_engine(pool), _proxy(pool), _policy(pool), _salts(sharing[pool.pk])], strict=True))
        for pool in pools
    }


def changed_parts(before: Fingerprint, now: Fingerprint) -> list[str]:
    return [part for part in PARTS if before.get(part) != now.get(part)]


def _engine(pool: Pool) -> str:
    endpoints = list(pool.endpoints.all())
    versions = " and ".join(sorted({endpoint.engine.version for endpoint in endpoints}))
    return f"vLLM {versions}, {short_digest(sorted(set(map(_settings, endpoints))))}"


def _settings(endpoint: Endpoint) -> str:
    facts = endpoint.engine
    models = sorted(model.name for model in facts.models)
    return repr((facts.version, facts.block_size, facts.prefix_caching, models, sorted(facts.routes)))


def _proxy(pool: Pool) -> str:
    return driver_for(pool.gateway).proxy_fingerprint()


def _policy(pool: Pool) -> str:
    rules = [
        source_digest("tenancy_gateway", "rules/*.py", "routes.py", "access.py"),
        pool.shared,
        sorted(pool.extra_fields),
    ]
    return driver_for(pool.gateway).policy_fingerprint(*rules)


def _salts(sharing: set[tuple[int, int]]) -> str:
    groups = len({group for group, _ in sharing})
    scheme = short_digest(source_digest("tenancy_gateway", "salts.py"), sorted(sharing))
    return f"{SALT_BYTES * 8} bits a scope, {groups} sharing group{'' if groups == 1 else 's'}, {scheme}"
