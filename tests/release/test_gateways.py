"""Release 0.1.0 kept gateways in two tables, and gave the built-in one's pools and keys no gateway."""

from pathlib import Path

from django.core.management import call_command
from django.db import connection

from apps.accounts.models import User
from apps.catalog.models import BUILTIN, Gateway
from apps.gateways.models import Key
from apps.gateways.snapshots import wanted_snapshot
from apps.litellm.models import LiteLLM
from tests.release.test_releases import load_database

IN_USE = """
UPDATE catalog_pool SET gateway_id = 'edge' WHERE slug = 'old';
INSERT INTO gateways_key (
    id, name, digest, last_four, created_at, expires_at, lineage, pending, adopted, created_by_id, tenant_id, gateway_id
)
SELECT 'key-far', 'far', 'far', 'wxyz', created_at, expires_at, '', false, true, created_by_id, tenant_id, 'edge'
FROM gateways_key;
UPDATE gateways_key SET expires_at = now() + interval '1 day';
UPDATE gateways_litellm SET master_key_version = 3, observe_only = true, error = 'A proxy is down.';
INSERT INTO gateways_gateway (name, wanted_version, wanted_digest, published_version, error, vault_roles)
VALUES ('builtin', 7, 'a', 7, '', '{first}'), ('edge', 9, 'b', 8, 'Redis is down.', '{second}');
INSERT INTO gateways_adoption (gateway_id, team_id, key_digest, label, request_number)
VALUES ('edge', 'd93c', '', 'Sales', 99);
SET CONSTRAINTS ALL IMMEDIATE;
SET CONSTRAINTS ALL DEFERRED;
"""


def test_the_pools_keys_and_config_of_each_kind_of_gateway_come_through(db, client_for):
    load_database(Path(__file__).parent / "0.1.0")
    with connection.cursor() as cursor:
        cursor.execute(IN_USE)

    call_command("migrate", verbosity=0)

    assert list(Gateway.objects.values_list("name", "kind", "wanted_version", "published_version", "vault_roles")) == [
        (BUILTIN, BUILTIN, 7, 7, ["first"]),
        ("edge", "litellm", 9, 8, ["second"]),
    ]
    edge = LiteLLM.objects.get()
    assert (edge.url, edge.proxies) == ("https://edge.example.com/v1", ["http://127.0.0.1:9/edge"])
    assert (edge.master_key_version, edge.observe_only) == (3, True)
    assert (edge.error, edge.comparison_error) == ("Redis is down.", "A proxy is down.")
    assert list(edge.adoptions.values_list("team_id", "label", "request_number")) == [("d93c", "Sales", 99)]

    near, far = wanted_snapshot(BUILTIN), wanted_snapshot("edge")
    assert (set(near.pools), set(near.keys)) == ({"shared"}, {Key.objects.get(name="production").digest})
    assert (set(far.pools), set(far.keys)) == ({"old"}, {"far"})
    auditor = client_for(User.objects.get(email="auditor@example.com"))
    assert [auditor.get(f"/api/v1/pools/{slug}/").json()["gateway"] for slug in ("shared", "old")] == [None, "edge"]
