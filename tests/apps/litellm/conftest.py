"""Two real LiteLLM proxies with the plug-in, on one database. They outlast a test, so each test uses new names."""

import secrets
from contextlib import ExitStack

import pytest

from apps.catalog.boundaries import Boundary
from apps.catalog.services import register_pool
from apps.common.errors import Unavailable
from apps.gateways import reconciler
from apps.gateways.services import apply_now, create_key
from apps.litellm import master_keys
from apps.litellm.client import Client
from apps.litellm.services import register_gateway
from tenancy_gateway import routes
from tenancy_gateway.litellm import bundle
from tests.gateway.rig import local_session
from tests.stack.test_nginx import nginx_before
from tests.support.factories import data_class, make_tenant, run_jobs
from tests.support.litellm import litellm_proxy
from tests.support.servers import own_postgres, own_redis
from tests.support.taps import tapped
from tests.support.waiting import eventually

NAME = "edge"
MASTER_KEY = f"sk-{secrets.token_hex(24)}"
FOREIGN_MODEL = "gpt-4o"
# Its answers are mocked. This keeps it from having a real provider's address, or a pool's.
NOWHERE = "http://127.0.0.1:9"
ENGINE_KEY = "only-in-vault"


class Deployment:
    def __init__(self, folder, cleanup, vault, engine):
        self.folder, self.vault, self.engine = folder, vault, engine
        # The engine's front door, whose keys a test can change.
        self.tap = cleanup.enter_context(tapped(engine.url))
        self.own_key = "litellms-own"
        self.postgres = cleanup.enter_context(own_postgres(folder))
        self.redis = cleanup.enter_context(own_redis(folder))
        self.proxies = [cleanup.enter_context(self.start(name)) for name in ("first", "second")]
        # Checks go through an allowlist, as tenants should.
        nginx = cleanup.enter_context(nginx_before([self.proxies[0].url.removeprefix("http://")], folder))
        self.allowlist_url = f"http://{nginx.layout.internal_listen}/v1"

    def start(self, name, *, plugin=True, **settings):
        """As someone would run it before they knew us, with the fragment added."""
        folder, model = self.folder / name, self.engine.model
        folder.mkdir()
        config = bundle.config_fragment() if plugin else {"model_list": []}
        foreign = {"model": "openai/gpt-4o", "api_key": "unused", "api_base": NOWHERE, "mock_response": "Hi"}
        own = {"model": f"hosted_vllm/{model}", "api_base": f"{self.tap.url}/v1", "api_key": self.own_key}
        config["model_list"] += [
            {"model_name": FOREIGN_MODEL, "litellm_params": foreign},
            {"model_name": model, "litellm_params": own},
        ]
        config["general_settings"] = settings
        if plugin:
            bundle.write_plugin(folder)
        role_id, secret_id = self.vault.approle("gateway")
        variables = bundle.environment(NAME, folder / "log") | {
            "LITELLM_MASTER_KEY": MASTER_KEY,
            "TENANCY_REDIS_URL": self.redis.url,
            "TENANCY_VAULT_URL": self.vault.url,
            "TENANCY_VAULT_ROLE_ID": role_id,
            "TENANCY_VAULT_SECRET_ID": secret_id,
        }
        return litellm_proxy(folder, config, database_url=self.postgres.url, environment=variables)


class Edge:
    """The deployment, registered with the portal in this process, with one shared pool behind it."""

    def __init__(self, deployment, operator):
        self.deployment, self.proxies, self.engine = deployment, deployment.proxies, deployment.engine
        self.tap = deployment.tap
        self.tap.keys = {ENGINE_KEY}
        self.client = Client(self.proxies[0].url, MASTER_KEY)
        self.gateway = register_gateway(
            operator,
            name=NAME,
            proxies=[proxy.url for proxy in self.proxies],
            master_key=MASTER_KEY,
            url=self.proxies[0].url,
            internal_url=deployment.allowlist_url,
            unadopted="salt",
        )
        self.pool = register_pool(
            operator,
            name="Shared",
            boundary=Boundary.SHARED_PROCESS,
            urls=[self.tap.url],
            api_key=ENGINE_KEY,
            gateway=self.gateway,
        )
        self.pool.served_models.update(cleared_for=data_class("restricted"))
        eventually(self._is_in_step)

    def _is_in_step(self):
        try:
            return self.push()
        except Unavailable:
            return False

    def push(self):
        note = reconciler.confirm([NAME], None)
        self.gateway.refresh_from_db()
        return note

    def store_master_key(self, master_key):
        self.gateway.master_key_version = master_keys.write(NAME, master_key)
        self.gateway.save()

    def provision(self):
        tenant = make_tenant(f"team-{secrets.token_hex(3)}", pool=self.pool, live=False)
        run_jobs()
        tenant.refresh_from_db()
        return tenant

    def key(self, tenant):
        new = create_key(tenant.owners[0], tenant, name=secrets.token_hex(4))
        assert apply_now(new.key)
        return new

    def by_hand(self, path, **body):
        reply = self.proxies[0].manage("POST", path, json=body)
        assert reply.ok, reply.text
        return reply.json()

    def call(self, key, prompt="Hello", *, proxy=0, url=None, model=None):
        # As the system message, or every call would begin with the template's own, and find that in the cache.
        messages = [{"role": "system", "content": prompt}, {"role": "user", "content": "Hello"}]
        body = {"model": model or self.engine.model, "messages": messages, "max_tokens": 1}
        with local_session() as session:
            headers = {"Authorization": f"Bearer {key}"}
            return session.post((url or self.proxies[proxy].url) + routes.CHAT, json=body, headers=headers, timeout=60)

    def statuses(self, key):
        return [self.call(key, proxy=index).status_code for index in range(len(self.proxies))]

    def cached(self, key, prompt):
        reply = self.call(key, prompt)
        assert reply.status_code == 200, reply.text
        return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, vault, quick_engine):
    with ExitStack() as cleanup:
        yield Deployment(tmp_path_factory.mktemp("litellm"), cleanup, vault, quick_engine)


@pytest.fixture
def edge(deployment, operator, settings, use_vault, vault, monkeypatch):
    settings.REDIS_URL = deployment.redis.url
    use_vault(vault)
    # These only bound a wait, and must not decide a test on a busy machine.
    monkeypatch.setattr("apps.gateways.services.CONFIRM_SECONDS", 30)
    monkeypatch.setattr("apps.gateways.reconciler.READ_BACK_SECONDS", 30)
    return Edge(deployment, operator)
