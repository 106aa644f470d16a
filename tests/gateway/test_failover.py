"""Real nginx before replicas of which not all can serve."""

from collections import Counter
from contextlib import contextmanager

from tenancy_gateway import routes
from tenancy_gateway.snapshot import SaltRef
from tests.gateway.rig import CHAT, error_code, local_session
from tests.gateway.upstream import recording_upstream
from tests.stack.test_nginx import nginx_before
from tests.support.servers import free_port
from tests.support.waiting import eventually

ROUNDS = 6


@contextmanager
def behind_nginx(ports, folder):
    with nginx_before([f"127.0.0.1:{port}" for port in ports], folder) as nginx, local_session() as session:

        def chat(tenant, **fields):
            url = f"http://{nginx.layout.gateway_listen}{routes.CHAT}"
            headers = {"Authorization": f"Bearer {tenant.key}", "X-Tenancy-Fallback": "@last_try"}
            return session.post(url, json=CHAT | fields, headers=headers, timeout=30)

        yield chat


def logged(site, tenant):
    return Counter(record.status for replica in site.replicas for record in replica.records(tenant))


def test_a_replica_without_its_salts_says_so_and_its_calls_go_to_another_once(site, upstream, tmp_path):
    pool = site.add_pool(upstream.url)
    known, saltless, unlucky = (site.add_tenant(pool) for _ in range(3))
    site.change_tenant(saltless, salt=SaltRef(saltless.slug, 99))
    (good,) = site.start(1)

    with recording_upstream() as sealed_vault:
        sealed_vault.respond = lambda exchange: exchange.reply({"errors": ["Vault is sealed"]}, 503)
        site.environment = site.environment | {"TENANCY_VAULT_URL": sealed_vault.url}
        empty = site.launch()
        assert (eventually(empty.health), good.health()) == (503, 200)

        with behind_nginx([good.port, empty.port], tmp_path) as chat:
            # The larger is more than nginx keeps in memory.
            for size in (1, 2_000_000):
                assert {chat(known, user="x" * size).status_code for _ in range(ROUNDS)} == {200}
            assert {error_code(chat(saltless)) for _ in range(ROUNDS)} == {(503, "salt_unavailable")}
            assert {chat(known, stream=True).status_code for _ in range(ROUNDS)} == {200}
            assert (logged(site, known), logged(site, saltless)) == ({200: 3 * ROUNDS}, {503: ROUNDS})

            upstream.respond = lambda exchange: exchange.reply({}, 503)
            assert {error_code(chat(unlucky)) for _ in range(ROUNDS)} == {(503, "engine_unavailable")}
            assert (logged(site, unlucky), len(upstream.received)) == ({503: ROUNDS}, 4 * ROUNDS)

        with behind_nginx([free_port(), empty.port], tmp_path) as chat:
            assert {error_code(chat(known)) for _ in range(ROUNDS)} == {(503, "salt_unavailable")}
