import signal
import subprocess
import sys
from datetime import timedelta
from functools import partial

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection
from django.urls import reverse
from django.utils import timezone
from psycopg.conninfo import make_conninfo

from apps.catalog.models import BUILTIN
from apps.gateways import reconciler
from apps.jobs.models import Job
from apps.jobs.runner import run_job
from apps.lifecycle import rotation
from apps.lifecycle.jobs import RotateSalt
from apps.salts.models import CacheScope, SaltVersion
from apps.salts.services import ensure_salt, scope_for, set_window
from tenancy_gateway.channel import Names
from tests.support.factories import make_tenant, run_jobs
from tests.support.installation import clean_environment
from tests.support.load import under_load
from tests.support.platform import fresh_prompt
from tests.support.taps import drop_salt
from tests.support.waiting import eventually


def states(tenant):
    return list(tenant.own_scope.versions.order_by("number").values_list("number", "state"))


def test_a_rotation_happens_once_is_recorded_makes_the_cache_cold_and_destroys_the_old_salt(platform, security):
    tenant = platform.add_tenant()
    key, prompt = platform.key(tenant), fresh_prompt()
    platform.cached(key, prompt)

    job = rotation.rotate_tenant(security, tenant, "A laptop was lost.", "SEC-7")
    assert rotation.rotate_tenant(security, tenant, "A double click.") == job
    run_jobs()

    assert platform.cached(key, prompt) == 0
    assert platform.vault_versions(tenant.own_scope) == {1: True, 2: False}
    assert states(tenant) == [(1, "destroyed"), (2, "in_use")]
    record = tenant.own_scope.versions.values_list("number", "requested_by", "reason", "ticket").first()
    assert record == (2, security.email, "A laptop was lost.", "SEC-7")
    assert [each["reason"] for each in tenant.own_scope.versions.first().further_requests] == ["A double click."]
    assert tenant.grants.get().checks.values_list("verdict", "salt_version").first() == ("pass", 2)


def test_only_security_rotates_and_only_what_exists(security):
    tenant = make_tenant()

    with pytest.raises(PermissionDenied):
        rotation.rotate_tenant(tenant.owners[0], tenant, "Mine.")
    with pytest.raises(ValidationError, match="has no salt to rotate"):
        rotation.rotate_tenant(security, make_tenant("beta", live=False), "Early.")


def test_a_whole_pool_rotates_and_other_pools_do_not(platform, api_for, client_for, security):
    on_it = [platform.add_tenant(slug) for slug in ("alpha", "beta")]
    elsewhere = platform.add_tenant("gamma", pool=platform.add_tapped_pool("other")[0])

    reply = api_for(security).post(reverse("api:pool-rotate", args=["shared"]), {"reason": "A host was breached."})
    run_jobs()

    assert (reply.status_code, len(reply.json())) == (202, 2)
    salts = reverse("api:salts", args=["alpha"])
    assert ["breached" in api_for(user).get(salts).text for user in (security, on_it[0].owners[0])] == [True, False]
    assert "breached" not in client_for(on_it[0].owners[0]).get(reverse("tenant-isolation", args=["alpha"])).text
    assert [len(states(tenant)) for tenant in (*on_it, elsewhere)] == [2, 2, 1]


def test_rotations_that_are_asked_for_together_share_a_config_and_a_run_and_keep_their_reasons(platform, security):
    tenants = [platform.add_tenant(slug) for slug in "abcd"]
    ensure_salt(scope_for())

    def configs_for(some):
        before = reconciler.push()
        for tenant in some:
            rotation.rotate_tenant(security, tenant, f"For {tenant.slug}.")
        run_jobs(RotateSalt.name)
        return reconciler.push() - before

    configs_for(tenants[:1])
    assert configs_for(tenants) == configs_for(tenants[:1])

    assert [run.checks.count() for run in platform.pool.runs.all()] == [1, 4, 1]
    assert [tenant.own_scope.versions.first().reason for tenant in tenants] == [f"For {slug}." for slug in "abcd"]
    assert {tuple(states(tenant)) for tenant in tenants[1:]} == {((1, "destroyed"), (2, "in_use"))}


def test_a_leak_found_by_a_rotation_alerts_and_suspends(platform, security):
    pool, tap = platform.add_tapped_pool("soured")
    tenant = platform.add_tenant(pool=pool, sensitivity="confidential")
    tap.meddle = drop_salt

    rotation.rotate_tenant(security, tenant, "Routine.")
    run_jobs()

    tenant.refresh_from_db()
    assert tenant.state == "suspended"
    assert security.notifications.filter(subject__contains="failed its isolation check").exists()


def test_the_old_salt_outlives_a_stuck_replica_until_its_lease_lapses(platform, security, monkeypatch):
    tenant, stuck = platform.add_tenant(), platform.add_replica("--lease-seconds=600")
    stuck.process.send_signal(signal.SIGSTOP)
    job = rotation.rotate_tenant(security, tenant, "Routine.")
    with monkeypatch.context() as hurried:
        hurried.setattr(reconciler, "READ_BACK_SECONDS", 0)
        eventually(lambda: run_job(job.pk) or f"Replica {stuck.name} " in Job.objects.get(pk=job.pk).error)
    assert platform.vault_versions(tenant.own_scope) == {1: False, 2: False}

    # Its lease now ended long ago.
    platform.rig.redis.zadd(Names(BUILTIN).lease_ends, {stuck.name: 0})
    eventually(lambda: run_job(job.pk) or Job.objects.get(pk=job.pk).finished)

    assert platform.vault_versions(tenant.own_scope) == {1: True, 2: False}


# In the order in which a rotation reaches them.
KILL_POINTS = [
    ("apps.salts.store", "write"),
    ("apps.salts.services", "write_salt"),
    ("tenancy_gateway.channel", "publish"),
    ("apps.gateways.reconciler", "read_back"),
    ("apps.isolation.checks.stages", "check_cache"),
    ("apps.salts.store", "destroy"),
]


def advisory_locks():
    """PostgreSQL frees those of a dead worker a moment after it has died."""
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")
        return cursor.fetchone()[0]


@pytest.mark.django_db(transaction=True)
def test_a_worker_killed_at_each_step_resumes_with_one_new_version_and_no_call_harmed(
    platform, security, postgres, settings, tmp_path
):
    tenant = platform.add_tenant()
    key, replicas = platform.key(tenant), [platform.gateway, platform.add_replica()]
    names = ("redis_url", "vault_url", "vault_role_id", "vault_secret_id", "portal_url", "gateway_url")
    environment = clean_environment(
        **{f"TENANCY_{name.upper()}": getattr(settings, name.upper()) for name in (*names, "internal_gateway_url")},
        TENANCY_DATABASE_URL=make_conninfo(postgres.url, dbname=connection.settings_dict["NAME"]),
        TENANCY_SECRET_KEY=settings.SECRET_KEY,
        TENANCY_STATE_DIR=str(tmp_path),
        DJANGO_SETTINGS_MODULE="tenancy_admin.settings.installed",
    )

    def unsalted_hits(replica):
        """Sends a prompt through the gateway, and looks for it in the engine's common cache."""
        prompt = fresh_prompt()
        platform.cached(key, prompt, replica=replica)
        return platform.cached_in_engine(prompt)

    command = [sys.executable, "-m", "tests.apps.lifecycle.dying_worker"]
    with (
        subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as workers,
        under_load(*(partial(unsalted_hits, replica) for replica in replicas)) as load,
    ):
        job = rotation.rotate_tenant(security, tenant, "Routine.")
        # Each worker takes over from the one before it, and is killed a step further on.
        for point in KILL_POINTS:
            print(job.pk, *point, file=workers.stdin, flush=True)
            assert int(workers.stdout.readline()) == -signal.SIGKILL, point
            assert platform.vault_versions(tenant.own_scope) == {1: point == KILL_POINTS[-1], 2: False}
            load.go_on()
            eventually(lambda: not advisory_locks())
        run_job(job.pk)

    assert Job.objects.get(pk=job.pk).state == "done"
    assert platform.vault_versions(tenant.own_scope) == {1: True, 2: False}
    assert states(tenant) == [(1, "destroyed"), (2, "in_use")]
    assert (load.failures, set(load.results)) == ([], {0})
    for replica in replicas:
        prompt = fresh_prompt()
        platform.cached(key, prompt, replica=replica)
        assert platform.cached_in_engine(prompt, cache_salt=platform.salt(tenant.own_scope)) > 0


def age_salts(days):
    SaltVersion.objects.update(written_at=timezone.now() - timedelta(days=days))


def test_a_salt_rotates_on_schedule_in_its_window_after_one_notice(platform):
    alpha, beta = (platform.add_tenant(slug) for slug in ("alpha", "beta"))
    for tenant in (alpha, beta):
        set_window(tenant.owners[0], tenant, window_day=6, window_hour=9)
    age_salts(70)
    rotation.plan_rotations()
    assert not CacheScope.objects.exclude(rotates_at=None).exists()

    age_salts(80.01)
    rotation.plan_rotations()
    rotation.plan_rotations()
    rotation.start_due_rotations()

    first, second = (CacheScope.objects.get(tenant=tenant).rotates_at for tenant in (alpha, beta))
    assert all(slot.weekday() == 6 and 9 <= slot.hour < 13 for slot in (first, second))
    assert abs(first - second) >= timedelta(hours=1)
    assert "starts cold" in alpha.owners[0].notifications.get(subject__contains="rotates on").body
    assert states(alpha) == [(1, "in_use")]

    CacheScope.objects.filter(tenant=alpha).update(rotates_at=timezone.now())
    rotation.start_due_rotations()
    rotation.start_due_rotations()
    run_jobs()
    rotation.start_due_rotations()

    assert (states(alpha), states(beta)) == ([(1, "destroyed"), (2, "in_use")], [(1, "in_use")])


def test_an_overdue_salt_shows_and_a_missed_turn_is_planned_again(use_vault, vault, redis_client, client_for, security):
    use_vault(vault)
    ensure_salt(scope_for(tenant=(tenant := make_tenant())))
    age_salts(91)
    CacheScope.objects.update(rotates_at=timezone.now() - timedelta(days=1))

    rotation.start_due_rotations()
    rotation.plan_rotations()

    assert len(states(tenant)) == 1
    planned = CacheScope.objects.get(tenant=tenant).rotates_at
    assert timezone.now() < planned < timezone.now() + timedelta(hours=5)
    set_window(tenant.owners[0], tenant, window_day=3, window_hour=9)
    assert CacheScope.objects.get(tenant=tenant).rotates_at == planned
    assert "The salt of Alpha is overdue" in client_for(security).get("/").text
    assert "Overdue" in client_for(security).get(reverse("tenant-isolation", args=["alpha"])).text
