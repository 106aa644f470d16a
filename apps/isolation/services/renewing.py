"""Starts a run for each pool whose proof has gone stale."""

from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from apps.catalog.models import Pool
from apps.common.locks import serial
from apps.isolation.checking.duration import expected_duration
from apps.isolation.models import Depth, Schedule
from apps.isolation.standing import Proof, proofs
from apps.jobs.kinds import JobKind
from apps.jobs.models import UNFINISHED, Job
from apps.jobs.services import enqueue

SCHEDULED = "Scheduled"
# A rolling upgrade changes the fingerprint at every replica, and a pool that is down ends no run.
REST = timedelta(minutes=30)


def renew_stale_proofs() -> None:
    for proof in proofs():
        if proof.why_stale:
            _renew(proof)


@serial()
def _renew(proof: Proof) -> None:
    """A change does not wait for the window, since tenants are already using what nobody has measured."""
    pool, schedule = proof.pool, Schedule.load()
    if _is_resting(pool):
        return
    if proof.changed:
        occasion, depth = proof.why_stale.rstrip("."), Depth.STANDARD
    else:
        occasion, depth = SCHEDULED, Depth.THOROUGH if schedule.thorough else Depth.STANDARD
        if not schedule.has_room(timezone.now(), expected_duration(pool, depth)):
            return
    enqueue(JobKind.CHECK_POOL, pool.job_subject, pool=pool.pk, occasion=occasion, depth=depth)


def _is_resting(pool: Pool) -> bool:
    recent = Q(state__in=UNFINISHED) | Q(finished_at__gt=timezone.now() - REST)
    return Job.objects.filter(recent, kind=JobKind.CHECK_POOL, subject=pool.job_subject).exists()
