import hvac
import psycopg
import pytest
import redis
from hvac.exceptions import Forbidden

from apps.litellm.vault_paths import master_key_path
from tenancy_admin.stack.errors import StackError
from tenancy_gateway.vault_paths import engine_key_path, salt_path
from tests.support.servers import own_postgres, own_redis, own_vault

SALT = salt_path("policy-test")
ENGINE_KEY = engine_key_path("policy-test")
MASTER_KEY = master_key_path("policy-test")


def signed_in(vault, role):
    client = hvac.Client(vault.url)
    client.auth.approle.login(*vault.approle(role))
    return client.secrets.kv.v2


def allowed(call, path, vault, **arguments):
    try:
        call(path, mount_point=vault.mount, **arguments)
    except Forbidden:
        return False
    return True


@pytest.mark.parametrize(
    ("role", "reads", "writes"),
    [
        ("portal", [MASTER_KEY], [SALT, ENGINE_KEY, MASTER_KEY]),
        ("worker", [ENGINE_KEY, MASTER_KEY], [SALT, ENGINE_KEY, MASTER_KEY]),
        ("gateway", [SALT, ENGINE_KEY], []),
    ],
)
def test_each_role_has_only_its_own_access_to_vault(vault, role, reads, writes):
    paths = [SALT, ENGINE_KEY, MASTER_KEY]
    for path in paths:
        signed_in(vault, "portal").create_or_update_secret(path, {"a": "b"}, mount_point=vault.mount)
    store = signed_in(vault, role)

    def may(call, **arguments):
        return [path for path in paths if allowed(call, path, vault, **arguments)]

    assert may(store.read_secret_version, raise_on_deleted_version=True) == reads
    assert may(store.create_or_update_secret, secret={"a": "c"}) == writes
    assert may(store.read_secret_metadata) == writes
    assert may(store.destroy_secret_versions, versions=[1]) == writes
    assert may(store.delete_metadata_and_all_versions) == []


def test_vault_keeps_secrets_and_logins_across_a_restart_and_leaves_no_root_token(tmp_path):
    with own_vault(tmp_path) as vault:
        signed_in(vault, "portal").create_or_update_secret(SALT, {"a": "b"}, mount_point=vault.mount)
        vault.stop()
        vault.start()

        assert allowed(signed_in(vault, "gateway").read_secret, SALT, vault, raise_on_deleted_version=True)
        tokens = hvac.Client(vault.url, token=vault.root_token).auth.token
        holders = [tokens.lookup_accessor(one)["data"] for one in tokens.list_accessors()["data"]["keys"]]
        # The one is this test's own.
        assert sum(holder["policies"] == ["root"] for holder in holders) == 1

        vault.stop()
        vault.keyholder.key_file.unlink()
        with pytest.raises(StackError, match="unseal key is missing"):
            vault.start()


def test_postgres_wants_its_password_and_keeps_data_in_its_folder(tmp_path):
    with own_postgres(tmp_path) as server:
        with psycopg.connect(server.url) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 7 AS n")
            assert connection.execute("SHOW is_superuser").fetchone() == ("off",)
        server.stop()
        server.start()

        with psycopg.connect(server.url) as connection:
            assert connection.execute("SELECT n FROM kept").fetchall() == [(7,)]
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            psycopg.connect(server.url, password="wrong")
        assert (tmp_path / "postgres/PG_VERSION").read_text() == "18\n"


def test_redis_wants_its_password_and_keeps_data_when_killed(tmp_path):
    with own_redis(tmp_path) as server:
        redis.Redis.from_url(server.url).set("kept", 7)
        server.process.kill()
        server.stop()
        server.start()

        assert redis.Redis.from_url(server.url).get("kept") == b"7"
        with pytest.raises(redis.AuthenticationError):
            redis.Redis(port=server.port, retry=None).ping()
