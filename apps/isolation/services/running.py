"""Makes a run, one at a time on each pool."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import msgspec
from django.db.models import Q
from django.utils import timezone

from apps.catalog.models import Pool
from apps.catalog.services.engines import read_again
from apps.common.errors import Unavailable
from apps.common.locks import try_lock
from apps.gateways import delivery
from apps.isolation.checking.measuring import measure
from apps.isolation.checking.plan import Plan, make_plan
from apps.isolation.fingerprint import fingerprint
from apps.isolation.models import Depth, PoolRun
from apps.isolation.services.gate import needs_check
from apps.isolation.services.recording import record_run
from apps.jobs.kinds import JobKind
from apps.jobs.models import UNFINISHED, Job
from apps.jobs.registry import NotItsTurn
from apps.salts import services as salts
from apps.tenants.models import Grant, TenantState
from tenancy_probe.caller import Progress
from tenancy_probe.verdict import Verdict, overall

# A job that waits longer gives its worker back, and comes again.
TURN_SECONDS = 3.0


class PoolBusy(NotItsTurn):
    pass


def run_checks(
    pool: Pool,
    occasion: str,
    depth: Depth,
    *,
    grants: Collection[Grant] | None = None,
    progress: Progress | None = None,
) -> PoolRun | None:
    """Judges these grants, or all of the pool's. None if there is none to judge.

    Raises `Unavailable`, and records nothing, when a server is down: that is no verdict.
    """
    with turn_on(pool):
        return _run(pool, occasion, depth, grants, progress)


def run_gate(pool: Pool, grants: Collection[Grant]) -> None:
    """One short run for these waiting grants and for all that queue behind them, as after an import."""
    with turn_on(pool):
        # The run that held the pool may have taken these along.
        if needy := [grant for grant in grants if needs_check(grant)]:
            queued = _queued_on(pool)
            for grant in queued:
                # Its own job may not have had a worker yet. One that is offboarded meanwhile must get no salt.
                if pool.grants.verifying().filter(pk=grant.pk).exists():
                    salts.ensure_salt(salts.scope_for(tenant=grant.tenant))
            _run(pool, "Before going live", Depth.GATE, {*needy, *queued}, None)


def _queued_on(pool: Pool) -> list[Grant]:
    """Less any whose set-up is in trouble, which would hold up the rest."""
    untroubled = Job.objects.filter(kind=JobKind.PROVISION, state__in=UNFINISHED, error="").values("tenant")
    ready = ~Q(tenant__state=TenantState.PROVISIONING) | Q(tenant__slug__in=untroubled)
    return list(pool.grants.verifying().filter(ready, checks=None).select_related("tenant"))


def _run(
    pool: Pool, occasion: str, depth: Depth, grants: Collection[Grant] | None, progress: Progress | None
) -> PoolRun | None:
    salts.ensure_salt(salts.scope_for())
    started_at = timezone.now()
    read_again(pool)
    plan = make_plan(pool, depth, grants)
    if not plan.grants:
        return None
    measured = fingerprint(pool)
    judged = list(dict.fromkeys(grant.tenant for grant in plan.grants))
    delivery.confirm([delivery.name_of(pool.gateway_id)], judged, [each.salt for each in plan.parties.values()])
    evidence = measure(plan, progress)
    verdict = overall(evidence.results)
    if _is_spoilt(plan, verdict):
        raise Unavailable("A salt or a cache scope on the pool changed during the check, so it must run again.")
    run = PoolRun(
        pool=pool,
        occasion=occasion,
        depth=depth,
        whole_pool=grants is None,
        verdict=verdict,
        fingerprint=measured,
        findings=msgspec.to_builtins(evidence.results),
        measurements=msgspec.to_builtins(evidence.measurements),
        requests=evidence.requests,
        started_at=started_at,
    )
    record_run(run, plan)
    return run


@contextmanager
def turn_on(pool: Pool) -> Iterator[None]:
    """Within it, no other run sends requests to this pool."""
    deadline = time.monotonic() + TURN_SECONDS
    while time.monotonic() <= deadline:
        with try_lock(f"check run {pool.pk}") as taken:
            if taken:
                yield
                return
        time.sleep(0.05)
    raise PoolBusy(f"Another check or a load test is running on {pool}. This one follows it.")


def _is_spoilt(plan: Plan, verdict: Verdict) -> bool:
    """A rotation makes a control miss, and joining a group looks like a leak. A rotation excuses no fail."""
    if verdict is Verdict.PASS:
        return False
    now = make_plan(plan.pool, plan.depth).parties
    if verdict is Verdict.FAIL:
        return any(name in now and now[name].scope != party.scope for name, party in plan.parties.items())
    return any(now.get(name) != party for name, party in plan.parties.items())
