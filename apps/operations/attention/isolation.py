from collections.abc import Iterator

from django.urls import reverse

from apps.accounts.models import User
from apps.catalog.models import Fault
from apps.common.permissions import Permission
from apps.isolation.models import CheckRun
from apps.isolation.proofs import proofs
from apps.operations.attention.items import Item
from apps.tenants.models import Tenant


def unproven(user: User) -> Iterator[Item]:
    failed = CheckRun.objects.standing_leaks()
    for proof in proofs():
        pool, url = proof.pool, reverse("proof", args=[proof.pool.slug])
        if pool.open_faults:
            fault, more = pool.open_faults[-1], len(pool.open_faults) - 1
            text = f"Pool {pool}: a check failed. {fault.blame}" + (f" There are {more:,} more faults." if more else "")
            yield Item(text, url if more else fault.get_absolute_url())
        elif check := failed.get(pool.pk):
            run = reverse("proof-run", args=[pool.slug, check.run_id])
            yield Item(f"Pool {pool}: a check failed, and no pass has cleared it", run)
        elif any(endpoint.awaits_acceptance for endpoint in pool.listed_endpoints):
            yield Item(f"Pool {pool}: an endpoint waits on an inconclusive check", url)
        elif proof.unproven:
            yield Item(f"Pool {pool}: tenants are live on an inconclusive check", url)
        elif proof.changed or proof.overdue:
            yield Item(f"Pool {pool}: its proof is stale. {proof.why_stale}", url)


def own_faults(user: User) -> Iterator[Item]:
    if not user.can(Permission.VIEW_ISOLATION) and Fault.objects.open().exists():
        for tenant in Tenant.objects.of(user):
            for fault in tenant.open_faults[:1]:
                yield Item(f"{tenant}: {fault.summary_for_owners}", tenant.get_absolute_url())
