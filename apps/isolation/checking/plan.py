"""Who and what a run covers, read once at its start."""

from collections.abc import Collection
from dataclasses import dataclass

from apps.catalog.models import Endpoint, Pool
from apps.gateways.models import internal_endpoint_of
from apps.isolation.models import Depth
from apps.salts.models import CANARY, SaltVersion
from apps.salts.queries import salts_in_use
from apps.tenants.models import CacheMode, Grant
from tenancy_gateway import routes
from tenancy_gateway.litellm import bundle
from tenancy_gateway.snapshot import PoolConfig


@dataclass(frozen=True)
class Party:
    """A tenant, or the canary."""

    name: str
    salt: SaltVersion
    cache_mode: str = CacheMode.TENANT

    @property
    def scope(self) -> str:
        """Equal for those who must share a cache. A salt that is derived for a key or a user is nobody else's."""
        return str(self.salt.scope_id) if self.cache_mode == CacheMode.TENANT else f"{self.name} by {self.cache_mode}"


@dataclass(frozen=True)
class Plan:
    pool: Pool
    depth: Depth
    # Those that get a verdict.
    grants: list[Grant]
    # Every tenant on the pool that has a salt, whatever its models, since they all use one process.
    parties: dict[str, Party]

    @property
    def endpoints(self) -> list[Endpoint]:
        return list(self.pool.endpoints.all())

    @property
    def url(self) -> str:
        return internal_endpoint_of(self.pool.gateway)

    @property
    def behind_litellm(self) -> bool:
        return self.pool.gateway_id is not None

    @property
    def models(self) -> list[str]:
        return sorted({grant.model.name for grant in self.grants})

    def judged(self, model: str | None = None) -> list[Party]:
        names = {grant.tenant.slug for grant in self.grants if model in (None, grant.model.name)}
        return [self.parties[name] for name in sorted(names)]

    @property
    def open_paths(self) -> list[str]:
        """Those that take a POST."""
        config = PoolConfig((), self.pool.shared, self.pool.engine_version)
        paths = [path for path in routes.open_paths(config) if path != routes.MODELS]
        return [path for path in paths if not self.behind_litellm or path in bundle.allowed_routes([config])]


def make_plan(pool: Pool, depth: Depth, grants: Collection[Grant] | None = None) -> Plan:
    """For these grants or all of the pool's, less any that has ended or whose tenant has no salt yet."""
    pool = Pool.objects.select_related("gateway").prefetch_related("endpoints").get(pk=pool.pk)
    salts = salts_in_use()
    current = [each for each in pool.grants.current().select_related("tenant", "model") if each.tenant.slug in salts]
    parties = {CANARY: Party(CANARY, salts[CANARY])} if CANARY in salts else {}
    for tenant in (grant.tenant for grant in current):
        parties[tenant.slug] = Party(tenant.slug, salts[tenant.slug], tenant.cache_mode)
    return Plan(pool, depth, [each for each in current if grants is None or each in grants], parties)
