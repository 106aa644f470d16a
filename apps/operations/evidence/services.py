from collections.abc import Iterator
from datetime import date
from tempfile import TemporaryFile
from typing import IO

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import SYSTEM, Actor, Permission, require, signature
from apps.jobs.kinds import JobKind
from apps.jobs.models import UNFINISHED
from apps.jobs.services import enqueue
from apps.operations.evidence.archive import write_archive
from apps.operations.evidence.models import EvidencePack

PART_BYTES = 4 * 2**20
EARLIEST_DAY = date(2000, 1, 1)
# One for all packs, so that they are built one at a time and leave the other workers free.
JOB_SUBJECT = "evidence"


@serial()
def request_pack(actor: Actor, *, first_day: date, last_day: date) -> EvidencePack:
    """A job builds it. One that is under way for the same period stands in for it."""
    require(actor, Permission.VIEW_AUDIT)
    if pack := EvidencePack.objects.filter(first_day=first_day, last_day=last_day, job__state__in=UNFINISHED).first():
        return pack
    pack = _open(actor, first_day, last_day)
    pack.job = enqueue(JobKind.BUILD_EVIDENCE, JOB_SUBJECT, actor=actor, pack=pack.pk)
    pack.save(update_fields=["job"])
    return pack


def build_now(actor: Actor, *, first_day: date, last_day: date) -> EvidencePack:
    """In this process, so that it needs no worker."""
    require(actor, Permission.VIEW_AUDIT)
    pack = _open(actor, first_day, last_day)
    try:
        return build(pack)
    except BaseException:
        # No job would ever finish it.
        EvidencePack.objects.filter(pk=pack.pk, built_at=None).delete()
        raise


def build(pack: EvidencePack) -> EvidencePack:
    if not pack.built_at:
        with TemporaryFile() as file:
            _store(pack, file, *write_archive(pack, file))
    return pack


@serial()
def download(actor: Actor, pack: EvidencePack) -> Iterator[bytes]:
    require(actor, Permission.VIEW_AUDIT)
    if not pack.built_at:
        raise ValidationError("This pack has not been built yet.")
    record(actor, Action.EVIDENCE_DOWNLOADED, pack, digest=pack.digest)
    return pack.content()


@serial()
def _open(actor: Actor, first_day: date, last_day: date) -> EvidencePack:
    if first_day < EARLIEST_DAY:
        raise ValidationError({"first_day": f"The period cannot begin before {EARLIEST_DAY.year}."})
    if last_day < first_day:
        raise ValidationError({"last_day": "The period cannot end before it begins."})
    if last_day > timezone.localdate():
        raise ValidationError({"last_day": "The period cannot end after today."})
    pack = EvidencePack.objects.create(first_day=first_day, last_day=last_day, requested_by=signature(actor))
    record(actor, Action.EVIDENCE_REQUESTED, pack, first_day=first_day, last_day=last_day)
    return pack


@transaction.atomic
def _store(pack: EvidencePack, file: IO[bytes], digest: str, public_key: str) -> None:
    """Only the last line takes the lock on all writes, which would otherwise wait for the whole upload."""
    file.seek(0)
    while content := file.read(PART_BYTES):
        pack.parts.create(content=content)
    pack.built_at, pack.digest, pack.size, pack.public_key = timezone.now(), digest, file.tell(), public_key
    pack.save(update_fields=["built_at", "digest", "size", "public_key"])
    record(SYSTEM, Action.EVIDENCE_BUILT, pack, digest=digest, size=pack.size)
