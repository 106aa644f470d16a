"""The portal in this process, with a real gateway process, Redis, Vault and a simulated engine around it.

Jobs run when the test says so, by `run_jobs`.
"""

import secrets
from contextlib import ExitStack

import pytest

from apps.accounts.roles import Role
from apps.catalog.boundaries import Boundary
from apps.catalog.models import BUILTIN
from apps.catalog.services import register_pool
from apps.gateways import reconciler
from apps.gateways.services import apply_now, create_key
from apps.salts.services import ensure_salt, scope_for
from tenancy_gateway import routes
from tenancy_gateway.channel import EndpointReport
from tenancy_gateway.vault_paths import SALT_FIELD, salt_path
from tests.gateway.rig import Rig, local_session
from tests.support.engines import simulated_engine
from tests.support.factories import admit_unchecked, data_class, make_tenant, make_user, run_jobs
from tests.support.taps import tapped
from tests.support.waiting import eventually


def fresh_prompt():
    """Several cache blocks long."""
    return " ".join(secrets.token_hex(2) for _ in range(80))


class Platform:
    def __init__(self, folder, cleanup, settings, redis_server, vault, engine):
        self.cleanup, self.settings = cleanup, settings
        self.redis_server, self.vault, self.engine = redis_server, vault, engine
        settings.REDIS_URL, settings.VAULT_URL = redis_server.url, vault.url
        settings.VAULT_ROLE_ID, settings.VAULT_SECRET_ID = vault.approle("worker")
        self.rig = cleanup.enter_context(Rig(folder, redis_server, vault))
        self.rig.name = BUILTIN
        self.rig.redis.flushdb()
        reconciler.push()
        self.gateway = self.add_replica()
        settings.INTERNAL_GATEWAY_URL = f"{self.gateway.url}/v1"
        self.pool = self.add_pool("shared", engine.url)

    def add_replica(self, *flags):
        replica = self.rig.launch(*flags)
        replica.wait_until_ready()
        return replica

    def start_engine(self, *flags, **options):
        return self.cleanup.enter_context(simulated_engine("--delay-per-token-ms=0", *flags, **options))

    def add_pool(self, slug, *urls, api_key="", admitted=True):
        """If `admitted`, only the gateway has checked its endpoints, which is quicker."""
        operator = make_user("operator@example.com", Role.OPERATOR)
        pool = register_pool(
            operator, slug=slug, name=slug.title(), boundary=Boundary.SHARED_PROCESS, urls=urls, api_key=api_key
        )
        pool.served_models.update(cleared_for=data_class("restricted"))
        if admitted:
            admit_unchecked(pool)
            reconciler.push()
            eventually(lambda: all(each.processes and not each.unchecked for each in self.reports(pool)))
        return pool

    def reports(self, pool):
        """What each gateway replica says of each of the pool's endpoints."""
        ids = [each.hex for each in pool.endpoints.values_list("admission_id", flat=True)]
        return [lease.endpoints.get(each, EndpointReport()) for lease in self.rig.leases() for each in ids]

    def add_tapped_pool(self, slug):
        """The pool, and the tap before its engine."""
        tap = self.cleanup.enter_context(tapped(self.engine.url))
        return self.add_pool(slug, tap.url), tap

    def provision(self, slug="alpha", **fields):
        """Approves a tenant and gives its job a turn, which leaves it live if all is well."""
        tenant = make_tenant(slug, **{"pool": self.pool, "live": False} | fields)
        run_jobs()
        tenant.refresh_from_db()
        return tenant

    def add_tenant(self, slug="alpha", **fields):
        """With a salt, and live with no check, which is quicker."""
        tenant = make_tenant(slug, **{"pool": self.pool} | fields)
        salt = ensure_salt(scope_for(tenant=tenant))
        # A replica confirms a config before it has fetched the salts, and answers 503 until it has.
        reconciler.read_back(reconciler.push(), [salt])
        return tenant

    def key(self, tenant, **options):
        secret = create_key(tenant.owners[0], tenant, **{"name": secrets.token_hex(4)} | options).secret
        assert apply_now()
        return secret

    def call(self, key, prompt="Hello", *, replica=None, **fields):
        body = {"model": self.engine.model, "prompt": prompt, "max_tokens": 1} | fields
        return (replica or self.gateway).post(routes.COMPLETIONS, key, body)

    def cached(self, key, prompt, **options):
        """How many of the prompt's tokens the engine found in its cache."""
        response = self.call(key, prompt, **options)
        assert response.status_code == 200, response.text
        return response.json()["usage"]["prompt_tokens_details"]["cached_tokens"]

    def cached_in_engine(self, prompt, **fields):
        """The same, going round the gateway."""
        body = {"model": self.engine.model, "prompt": prompt, "max_tokens": 1} | fields
        with local_session() as session:
            usage = session.post(self.engine.url + routes.COMPLETIONS, json=body, timeout=30).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    def vault_versions(self, scope):
        """Whether each version is destroyed, by number, as Vault has it."""
        kv = self.rig.vault.secrets.kv.v2
        versions = kv.read_secret_metadata(salt_path(str(scope.pk)), self.vault.mount)["data"]["versions"]
        return {int(number): about["destroyed"] for number, about in versions.items()}

    def salt(self, scope):
        kv = self.rig.vault.secrets.kv.v2
        secret = kv.read_secret(salt_path(str(scope.pk)), self.vault.mount, raise_on_deleted_version=True)
        return secret["data"]["data"][SALT_FIELD]


@pytest.fixture(scope="session")
def quick_engine():
    with simulated_engine("--delay-per-token-ms=0") as engine:
        yield engine


@pytest.fixture(scope="session")
def cold_engine():
    with simulated_engine("--delay-per-token-ms=0", "--no-enable-prefix-caching") as engine:
        yield engine


@pytest.fixture
def make_platform(db, tmp_path, settings, redis_server, vault, quick_engine):
    """For a test that brings a Redis, Vault or engine of its own, to break it."""
    with ExitStack() as cleanup:

        def make(redis_server=redis_server, vault=vault, engine=quick_engine):
            return Platform(tmp_path, cleanup, settings, redis_server, vault, engine)

        yield make


@pytest.fixture
def platform(make_platform):
    return make_platform()
