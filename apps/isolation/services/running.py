"""Makes a run, one at a time on each pool."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import msgspec
from django.db.models import Q
from django.utils import timezone

from apps.catalog.models import Endpoint, Part, Pool
from apps.catalog.services import read_endpoints
from apps.common.errors import Unavailable
from apps.common.locks import try_lock
from apps.gateways import reconciler
from apps.isolation.checking.measuring import measure
from apps.isolation.checking.plan import Plan, endpoints_to_check, make_plan
from apps.isolation.fingerprint import fingerprint
from apps.isolation.models import Depth, PoolRun
from apps.isolation.services import admission, containment
from apps.isolation.services.gate import needs_check
from apps.isolation.services.recording import record_run
from apps.jobs.kinds import JobKind
from apps.jobs.models import UNFINISHED, Job
from apps.jobs.registry import NotItsTurn
from apps.jobs.services import enqueue
from apps.salts import services as salts
from apps.tenants.models import Grant, TenantState
from tenancy_gateway.snapshot import EndpointState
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
    on_request: bool = False,
    progress: Progress | None = None,
) -> PoolRun | None:
    """Judges these grants, or all of the pool's and its endpoints. None if there is nothing to judge.

    Raises `Unavailable`, and records nothing, when a server is down: that is no verdict.
    """
    with turn_on(pool):
        return _run(pool, occasion, depth, grants, on_request=on_request, progress=progress)


def run_admission(pool: Pool) -> PoolRun | None:
    """Checks the endpoints that are new, or whose engine is. It needs no tenant."""
    with turn_on(pool):
        if not (due := admission.due(pool, admission.meet(pool))):
            return None
        occasion = "An engine restarted" if all(each.admitted_at for each in due) else "A new endpoint"
        return _run(pool, occasion, Depth.GATE, [], endpoints=due)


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
            # A grant that has failed is here only because somebody asked.
            asked = any(grant.checks.conclusive().values_list("verdict").first() == (Verdict.FAIL,) for grant in needy)
            depth = Depth.STANDARD if asked and pool.faults.open().filter(stops_calls=True).exists() else Depth.GATE
            _run(pool, "Before going live", depth, {*needy, *queued}, on_request=asked)


def _queued_on(pool: Pool) -> list[Grant]:
    """Less any whose set-up is in trouble, which would hold up the rest."""
    untroubled = Job.objects.filter(kind=JobKind.PROVISION, state__in=UNFINISHED, error="").values("tenant")
    ready = ~Q(tenant__state=TenantState.PROVISIONING) | Q(tenant__slug__in=untroubled)
    return list(pool.grants.verifying().filter(ready, checks=None).select_related("tenant"))


def _run(
    pool: Pool,
    occasion: str,
    depth: Depth,
    grants: Collection[Grant] | None,
    *,
    on_request: bool = False,
    endpoints: Collection[Endpoint] | None = None,
    progress: Progress | None = None,
) -> PoolRun | None:
    started_at, gateway = timezone.now(), pool.gateway_id
    pool, sightings = Pool.objects.get(pk=pool.pk), admission.meet(pool)
    endpoints = endpoints or endpoints_to_check(pool, whole_pool=grants is None, on_request=on_request)
    unreachable = _read(pool, endpoints)
    if grants is None or grants:
        salts.ensure_salt(salts.scope_for())
    plan = make_plan(pool, depth, grants, on_request=on_request, endpoints=endpoints, unreachable=unreachable)
    if not (plan.grants or ((plan.endpoints or unreachable) and not grants)):
        return None
    measured = fingerprint(pool)
    if judged := list(dict.fromkeys(grant.tenant for grant in plan.grants)):
        reconciler.confirm([gateway], judged, [each.salt for each in plan.parties.values()])
    evidence = measure(plan, {url: each.processes for url, each in sightings.items()}, progress)
    if _is_spoilt(plan, overall(each for each in evidence.results if each.part != Part.ENGINE)):
        # Only a leak between tenants can be an artefact of that.
        containment.withdraw(each for each in evidence.faults if each.tenant)
        containment.tell(pool, pool.faults.all())
        if evidence.faults:
            enqueue(JobKind.CHECK_POOL, pool.job_subject, pool=pool.pk, occasion="After a check that was spoilt")
        raise Unavailable("A salt or a cache scope on the pool changed during the check, so it must run again.")
    run = PoolRun(
        pool=pool,
        occasion=occasion,
        depth=depth,
        whole_pool=plan.whole_pool,
        verdict=overall(evidence.results),
        fingerprint=measured,
        findings=msgspec.to_builtins(evidence.results),
        measurements=msgspec.to_builtins(evidence.measurements),
        requests=evidence.requests,
        started_at=started_at,
    )
    record_run(run, plan, evidence)
    containment.tell(pool, pool.faults.all())
    return run


def _read(pool: Pool, endpoints: Collection[Endpoint]) -> dict[str, str]:
    """Returns the cause for each that is down. One that is known to be is not waited for, while another is up."""
    known = [each for each in endpoints if each.state == EndpointState.DOWN]
    down = {each.url: f"{each.url} is down. {each.state_reason}" for each in known}
    if up := [each for each in endpoints if each.url not in down]:
        return down | read_endpoints(pool, up)
    return read_endpoints(pool, list(endpoints))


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
    if verdict is Verdict.PASS or not plan.grants:
        return False
    now = make_plan(plan.pool, plan.depth).parties
    if verdict is Verdict.FAIL:
        return any(name in now and now[name].scope != party.scope for name, party in plan.parties.items())
    return any(now.get(name) != party for name, party in plan.parties.items())
