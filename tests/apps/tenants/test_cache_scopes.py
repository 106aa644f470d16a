"""Who hits whose cache, measured through a real gateway, Redis and Vault."""

from apps.catalog.boundaries import Boundary
from apps.catalog.models import BUILTIN
from apps.gateways.snapshots import wanted_snapshot
from apps.jobs.models import UNFINISHED, Job
from apps.salts.models import CacheScope
from apps.tenants.services import policy, sharing
from tests.apps.tenants.policy_helpers import officer, start_group
from tests.support.factories import make_user, run_jobs
from tests.support.platform import fresh_prompt


def hits(platform, first, second, *, users=(None, None)):
    """Whether the second caller finds the first one's prompt in the cache."""
    prompt = fresh_prompt()
    earlier, later = ({"user": user} if user else {} for user in users)
    assert platform.cached(first, prompt, **earlier) == 0
    return platform.cached(second, prompt, **later) > 0


def finish_jobs():
    run_jobs()
    assert list(Job.objects.filter(state__in=[*UNFINISHED, "failed"]).values_list("kind", "error")) == []


def test_a_group_shares_one_cache_and_leaving_rotates_its_salt(platform):
    tenants = [platform.provision(slug) for slug in ("alpha", "beta", "gamma", "outsider")]
    alpha, beta, gamma, outsider = map(platform.key, tenants)
    assert not hits(platform, alpha, beta)

    group = start_group(*tenants[:3])
    finish_jobs()
    assert hits(platform, alpha, beta)
    assert hits(platform, gamma, alpha)
    assert not hits(platform, alpha, outsider)
    assert not hits(platform, outsider, alpha)

    scope, left_behind = CacheScope.objects.get(group=group), fresh_prompt()
    platform.cached(gamma, left_behind)
    sharing.leave(tenants[2].owners[0], group, tenants[2])
    finish_jobs()
    assert platform.vault_versions(scope) == {1: True, 2: False}
    assert platform.cached(alpha, left_behind) == 0
    assert hits(platform, alpha, beta)
    assert not hits(platform, alpha, gamma)
    assert hits(platform, gamma, gamma)

    sharing.end(officer(), group)
    finish_jobs()
    assert not hits(platform, alpha, beta)
    assert platform.vault_versions(scope) == {1: True, 2: True}


def test_a_scope_covers_a_tenant_a_key_or_an_end_user(platform):
    tenants = [platform.provision(mode.replace("_", "-"), cache_mode=mode) for mode in ("tenant", "key", "end_user")]
    whole, by_key, by_user = ([platform.key(tenant), platform.key(tenant)] for tenant in tenants)

    assert hits(platform, *whole, users=("ann", "bob"))
    assert hits(platform, by_key[0], by_key[0], users=("ann", "bob"))
    assert not hits(platform, *by_key)
    assert hits(platform, *by_user, users=("ann", "ann"))
    assert not hits(platform, by_user[0], by_user[0], users=("ann", "bob"))
    assert not hits(platform, by_user[0], by_user[0])


def test_shared_dedicated_and_hybrid_placements_all_serve(platform):
    operator = make_user("operator@example.com")
    pools = [platform.add_pool(slug, platform.start_engine().url) for slug in ("first", "second")]
    pools = [policy.change_pool(operator, pool, boundary=Boundary.OWN_PROCESS, tee=True) for pool in pools]

    # An instance each for two customers, beside one instance for two teams.
    customers = [platform.provision(f"{pool.slug}-customer", pool=pool, untrusted=True) for pool in pools]
    teams = [platform.provision(slug) for slug in ("alpha", "beta")]
    assert {tenant.state for tenant in (*customers, *teams)} == {"live"}

    keys = [platform.key(tenant) for tenant in (*customers, *teams)]
    prompt = fresh_prompt()
    assert [platform.cached(key, prompt) for key in keys] == [0, 0, 0, 0]
    assert all(platform.cached(key, prompt) > 0 for key in keys)
    snapshot = wanted_snapshot(BUILTIN)
    assert [snapshot.tenants[each.slug].grants["smol"].pool for each in (*customers, *teams)] == [
        "first",
        "second",
        "shared",
        "shared",
    ]
