"""Where each pool's proof stands, in a fixed number of queries. A proof is the latest check of each grant."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db.models import Count, Max, Min, Q, QuerySet
from django.utils import timezone

from apps.catalog.models import Pool, states
from apps.isolation.fingerprint import PARTS, changed_parts, fingerprints
from apps.isolation.models import CheckRun, Schedule
from apps.isolation.results import WORST_FIRST, worst
from tenancy_probe.verdict import Verdict


@dataclass
class Proof:
    pool: Pool
    # How many grants have each verdict.
    grants: Counter[str] = field(default_factory=Counter)
    # Live on an inconclusive check that nobody has accepted.
    unproven: int = 0
    checked_at: datetime | None = None
    # The rest is about live grants alone. The gate sees to those that wait.
    changed: set[str] = field(default_factory=set)
    too_old: bool = False
    # A window has come and gone since then.
    overdue: bool = False

    @property
    def verdict(self) -> Verdict | None:
        return Verdict.FAIL if self.pool.open_faults else worst(self.grants)

    @property
    def tally(self) -> str:
        return ", ".join(f"{self.grants[verdict]:,} {verdict}" for verdict in WORST_FIRST if self.grants[verdict])

    @property
    def why_stale(self) -> str:
        if self.changed:
            return f"Its {' and '.join(part for part in PARTS if part in self.changed)} changed."
        return "It is too old." if self.too_old else ""

    @property
    def freshness(self) -> str:
        if not self.grants:
            return ""
        return "stale" if self.why_stale else "fresh"


def proofs(pools: QuerySet[Pool] | None = None) -> list[Proof]:
    pools = Pool.objects.in_service() if pools is None else pools
    pools = pools.select_related("gateway").prefetch_related("endpoints", *states())
    found, now = {pool.pk: Proof(pool) for pool in pools}, fingerprints(pools)
    oldest_allowed = timezone.now() - Schedule.load().max_age
    live = Q(grant__live_at__isnull=False)
    alike = (
        CheckRun.objects.standing()
        .filter(grant__pool__in=list(found))
        .order_by()
        .values("grant__pool", "verdict", "run__fingerprint")
        .annotate(
            grants=Count("pk"),
            unaccepted=Count("pk", filter=live & Q(accepted_by=None)),
            newest=Max("created_at"),
            oldest_live=Min("created_at", filter=live),
        )
    )
    for row in alike:
        proof = found[row["grant__pool"]]
        proof.grants[row["verdict"]] += row["grants"]
        proof.unproven += row["unaccepted"] if row["verdict"] == Verdict.INCONCLUSIVE else 0
        proof.checked_at = max(proof.checked_at or row["newest"], row["newest"])
        if row["oldest_live"]:
            proof.too_old |= row["oldest_live"] < oldest_allowed
            proof.overdue |= row["oldest_live"] < oldest_allowed - timedelta(days=1)
            proof.changed.update(changed_parts(row["run__fingerprint"], now[proof.pool.pk]))
    return list(found.values())


def proof_of(pool: Pool) -> Proof:
    return proofs(Pool.objects.filter(pk=pool.pk))[0]
