from collections.abc import Iterator

from django.urls import reverse

from apps.accounts.models import User
from apps.isolation.models import CheckRun
from apps.isolation.standing import proofs
from apps.operations.attention.items import Item


def unproven(user: User) -> Iterator[Item]:
    failed = CheckRun.objects.standing_leaks()
    for proof in proofs():
        pool, url = proof.pool, reverse("proof", args=[proof.pool.slug])
        if check := failed.get(pool.pk):
            run = reverse("proof-run", args=[pool.slug, check.run_id])
            yield Item(f"Pool {pool}: a check failed, and no pass has cleared it", run)
        elif proof.unproven:
            yield Item(f"Pool {pool}: tenants are live on an inconclusive check", url)
        elif proof.changed or proof.overdue:
            yield Item(f"Pool {pool}: its proof is stale. {proof.why_stale}", url)
