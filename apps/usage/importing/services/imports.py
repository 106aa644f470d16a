"""Imports a file at once, or takes an upload for a worker to store."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO

import msgspec
from django.core.exceptions import ValidationError
from django.core.validators import MaxLengthValidator
from django.db import transaction
from django.utils import timezone

from apps.audit.actions import Action
from apps.audit.services import record
from apps.catalog.models import Gateway, Pool, validate_slug
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, System, require
from apps.jobs.kinds import JobKind
from apps.jobs.services import enqueue
from apps.usage.importing import storing
from apps.usage.importing.formats.field_map import FieldMap
from apps.usage.importing.logs import Batch, Log
from apps.usage.importing.models import BadLine, Format, LogImport
from apps.usage.importing.overlap import LiveFeed
from apps.usage.importing.reading.rows import Unreadable
from apps.usage.importing.services import aliases

# An upload is read while its request lasts, which nginx ends after two minutes.
MOST_UPLOADED_RECORDS = 500_000
MOST_UPLOADED_CHARACTERS = 1_000_000_000
SHOWN_BAD_LINES = 20


@dataclass(frozen=True)
class Options:
    format: str = ""
    fields: FieldMap = field(default_factory=lambda: FieldMap({}))
    gateway: str = ""
    pool: str = ""


def import_file(
    actor: Actor,
    file: IO[bytes],
    name: str,
    options: Options,
    *,
    on_batch: Callable[[LogImport], object] = lambda log: None,
) -> LogImport:
    """Where the file is damaged, what came before stays stored and the import has an `error`."""
    reader, log = _begin(actor, file, name, options)
    log.save()
    live = LiveFeed()
    try:
        for batch in reader.batches():
            with storing.turn():
                storing.store(log, batch, live)
            on_batch(log)
    except Unreadable as error:
        log.error = str(error)
    _finish(actor, log)
    return log


def rehearse(actor: Actor, file: IO[bytes], name: str, options: Options) -> tuple[LogImport, list[BadLine]]:
    """The counts that an import would give, and its first bad lines. A repeat in a later batch is taken as new."""
    reader, log = _begin(actor, file, name, options)
    live = LiveFeed()
    bad: list[BadLine] = []
    try:
        for batch in reader.batches():
            with storing.turn():
                log.pk = None
                log.save()
                storing.store(log, batch, live)
                bad += log.bad_lines.all()[: SHOWN_BAD_LINES - len(bad)]
                transaction.set_rollback(True)
    except Unreadable as error:
        log.error = str(error)
    log.pk = None
    return log, bad


def upload(actor: Actor, file: IO[bytes], name: str, options: Options) -> LogImport:
    """The file is read here and never kept, since it may hold prompts. Only its calls travel to the worker."""
    reader, log = _begin(actor, file, name, options, MOST_UPLOADED_CHARACTERS)
    with transaction.atomic():
        log.save()
        log.total = 0
        try:
            for batch in reader.batches():
                log.total += len(batch)
                if log.total > MOST_UPLOADED_RECORDS:
                    raise Unreadable(f"It has over {MOST_UPLOADED_RECORDS:,} records. Split it, or use `import-logs`.")
                log.staged.create(packed=msgspec.msgpack.encode(batch))
        except Unreadable as error:
            raise ValidationError({"file": str(error)}) from None
        # Last, so that nobody else's write waits while the file is read.
        with serial():
            log.job = enqueue(JobKind.IMPORT_LOG, f"log {log.pk}", actor=actor, log=log.pk)
            log.save()
            record(actor, Action.LOG_UPLOADED, log, format=log.format, gateway=log.gateway, records=log.total)
    return log


def store_upload(log: LogImport) -> None:
    """Resumes after a crash, because a batch is deleted as it is stored."""
    live = LiveFeed()
    while not log.finished_at:
        with storing.turn():
            log.refresh_from_db()
            if staged := log.staged.order_by("pk").first():
                storing.store(log, msgspec.msgpack.decode(staged.packed, type=Batch), live)
                staged.delete()
        if not staged:
            _finish(System(f"upload by {log.requested_by}"), log)


def _begin(
    actor: Actor, file: IO[bytes], name: str, options: Options, most_characters: int | None = None
) -> tuple[Log, LogImport]:
    require(actor, Permission.IMPORT_LOGS)
    if options.pool and not Pool.objects.filter(slug=options.pool).exists():
        raise ValidationError({"pool": f"There is no pool `{options.pool}`."})
    try:
        reader = Log(file, options.fields, options.format, most_characters=most_characters)
    except Unreadable as error:
        raise ValidationError({"file": str(error)}) from error
    return reader, LogImport(
        name="".join(filter(str.isprintable, name))[-200:] or "log",
        format=reader.format,
        source=reader.source,
        gateway=_gateway(reader.format, options.gateway),
        pool=options.pool,
        requested_by=str(actor),
    )


def _gateway(format_: Format, named: str) -> str:
    """Whose log it is. Our own records say so themselves."""
    if format_ == Format.OWN:
        return ""
    if named:
        try:
            MaxLengthValidator(50)(named)
            validate_slug(named)
        except ValidationError as error:
            raise ValidationError({"gateway": error.messages}) from None
        return named
    if format_ == Format.MAPPED:
        return "other"
    known = list(Gateway.objects.external().values_list("name", flat=True))
    if len(known) > 1:
        raise ValidationError({"gateway": f"Say which gateway wrote this log: {', '.join(known)}, or another."})
    return known[0] if known else "litellm"


@serial()
def _finish(actor: Actor, log: LogImport) -> None:
    log.finished_at = timezone.now()
    if not log.error and log.rejected and log.rejected == log.read:
        log.error = f"No record could be counted. {log.bad_lines.first() or ''}".strip()
    log.save()
    counts = {name: getattr(log, name) for name in ("read", "stored", "duplicates", "rejected", "waiting", "covered")}
    record(actor, Action.LOG_IMPORTED, log, format=log.format, gateway=log.gateway, error=log.error, **counts)
    aliases.notice_new_tenants()
