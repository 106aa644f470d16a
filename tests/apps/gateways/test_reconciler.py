from datetime import timedelta
from decimal import Decimal

import msgspec
import pytest
from django.urls import reverse

from apps.audit.models import Entry
from apps.catalog.models import BUILTIN, Gateway, Pool
from apps.common.errors import Unavailable
from apps.gateways import reconciler
from apps.gateways.models import Key
from apps.gateways.selectors import gateway_status
from apps.gateways.services import apply_now, revoke_key
from apps.gateways.snapshots import wanted_snapshot
from apps.usage.services import ingest
from tenancy_gateway import channel
from tenancy_gateway.snapshot import KeyConfig, key_digest
from tests.support.factories import make_pool, make_rate, make_tenant, run_jobs
from tests.support.servers import own_redis, own_vault
from tests.support.waiting import eventually


def repairs():
    return [entry.details["found"] for entry in Entry.objects.filter(action="gateway.drift_repaired")]


def test_nothing_is_published_again_while_nothing_changes(db, redis_client):
    make_tenant()
    version = reconciler.push()
    assert reconciler.push() == version

    make_tenant("beta")

    assert (reconciler.push(), repairs()) == (version + 1, [])


@pytest.mark.parametrize(("bump", "found"), [(0, "had been edited"), (100, "did not publish")])
def test_a_hand_edit_is_repaired_and_reported(platform, client_for, operator, bump, found):
    platform.provision()
    served = channel.read(platform.rig.redis, BUILTIN)
    planted = {key_digest("sk-planted"): KeyConfig("planted", "alpha")}
    channel.publish(platform.rig.redis, msgspec.structs.replace(served, version=served.version + bump, keys=planted))

    assert apply_now()

    assert platform.call("sk-planted").status_code == 401
    assert found in client_for(operator).get(reverse("gateway")).text


def test_an_edited_version_number_cannot_hold_up_a_revocation(platform, security):
    secret = platform.key(platform.provision())
    platform.rig.redis.hset(channel.Names(BUILTIN).snapshot, "version", 100_000)

    revoke_key(security, Key.objects.get())

    assert apply_now()
    assert platform.call(secret).status_code == 401


def test_a_replica_that_lacks_the_engines_key_is_not_called_applied(platform):
    platform.provision()
    assert apply_now()
    assert gateway_status().applied

    Pool.objects.update(engine_key_version=99)

    assert apply_now()
    assert not gateway_status().applied


def test_a_wiped_redis_gets_its_config_and_budgets_back_and_no_revoked_key(make_platform, tmp_path, security):
    with own_redis(tmp_path) as server:
        platform = make_platform(redis_server=server)
        make_rate(platform.pool, ("0", "0", "999999"))
        tenant = platform.provision(monthly_budget=Decimal("0.50"))
        revoked, kept = platform.key(tenant, name="revoked"), platform.key(tenant)
        ingest([platform.gateway.record(platform.call(kept))])
        revoke_key(security, Key.objects.get(name="revoked"))
        run_jobs()
        # A replica would restore its own share of the spend, and this is about the portal's part.
        platform.gateway.stop()
        platform.rig.redis.flushall()

        reconciler.push()

        fresh = platform.add_replica()
        assert repairs() == ["Its config was missing or unreadable."]
        assert platform.call(revoked, replica=fresh).status_code == 401
        assert "budget" in platform.call(kept, replica=fresh).json()["error"]["code"]


def test_a_top_up_and_a_corrected_rate_each_let_a_stopped_tenant_go_on(platform, api_for, finance, monkeypatch):
    # The test stores the records itself, so nothing empties the stream.
    monkeypatch.setattr("apps.gateways.budgets.LONGEST_BACKLOG", timedelta(days=1))
    make_rate(platform.pool, ("0", "0", "999999"))
    key = platform.key(platform.provision(monthly_budget=Decimal("0.50")))

    def spend_it_all():
        ingest([platform.gateway.record(platform.call(key))])
        assert platform.call(key).status_code == 429

    spend_it_all()
    reply = api_for(finance).post(reverse("api:top-up", args=["alpha"]), {"amount": "1", "reason": "Launch day."})
    run_jobs()
    assert reply.status_code == 201
    assert Entry.objects.get(action="tenant.budget_topped_up").details == {"amount": "1.00", "reason": "Launch day."}
    assert api_for(finance).get(reverse("api:costs")).json()["tenants"][0]["monthly_budget"] == "1.50"
    spend_it_all()

    make_rate(platform.pool, ("0", "0", "1"))
    run_jobs()

    assert platform.call(key).status_code == 200


def test_with_vault_sealed_known_tenants_go_on_and_the_page_says_what_a_new_replica_lacks(
    make_platform, tmp_path, api_for, operator
):
    with own_vault(tmp_path) as vault:
        platform = make_platform(vault=vault)
        key = platform.key(platform.provision())
        vault.seal()
        newcomer = platform.rig.launch()
        eventually(lambda: newcomer.health() == 503)

        def replicas():
            return {each["name"]: each for each in api_for(operator).get(reverse("api:gateway")).json()["replicas"]}

        eventually(lambda: "sealed" in replicas()[newcomer.name]["problem"])
        assert [platform.call(key, replica=each).status_code for each in (platform.gateway, newcomer)] == [200, 503]
        assert [replicas()[each.name]["applied"] for each in (platform.gateway, newcomer)] == [True, False]


def test_a_new_vault_credential_is_put_on_the_record(platform):
    reconciler.read_back(reconciler.push())
    platform.provision()
    admin = platform.rig.vault.auth.approle
    role = next(name for name in admin.list_roles()["data"]["keys"] if "gateway" in name)
    platform.rig.secret_id_file.write_text(admin.generate_secret_id(role)["data"]["secret_id"])

    eventually(lambda: reconciler.push() and len(Gateway.builtin().vault_roles) == 2)

    assert Entry.objects.filter(action="gateway.vault_credential_seen").count() == 2


def test_a_push_that_cannot_reach_redis_shows_its_cause(db, settings, redis_server, client_for, operator):
    settings.REDIS_URL = redis_server.url.replace("@", "wrong@")

    with pytest.raises(Unavailable):
        reconciler.push()

    assert "Redis is not answering" in Gateway.builtin().error
    assert "Redis is not answering" in client_for(operator).get(reverse("gateway")).text


def test_a_gateway_is_told_each_models_context_length(db):
    endpoint = make_pool(models=("smol", "adapter")).endpoints.get()
    endpoint.facts["models"][1]["max_model_len"] = None
    endpoint.save()

    assert wanted_snapshot(BUILTIN).pools["shared"].context == {"smol": 2048, "adapter": 2048}


def test_a_gateway_is_told_the_fields_that_a_newer_engine_reads(db):
    make_pool(request_fields={"/v1/rerank": ("novel", "priority", "query", "vllm_xargs"), "/v1/score": ("other",)})

    assert wanted_snapshot(BUILTIN).pools["shared"].unlisted_fields == {"/v1/rerank": ("novel",)}
