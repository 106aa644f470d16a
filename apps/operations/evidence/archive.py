"""Writes a pack: each section's files, the report, and the signed manifest."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import IO
from zipfile import ZipFile

from django.conf import settings
from django.db import connection, transaction
from django.template.loader import render_to_string
from django.utils import timezone

from apps.operations.evidence.exhibits import SHOWN_ROWS, Document, Table
from apps.operations.evidence.models import EvidencePack
from apps.operations.evidence.sections import access, audit, checks, configs, design, duties, inventory, salts, summary
from apps.operations.evidence.signing import sign
from apps.operations.periods import Period
from tenancy_probe.evidence.manifest import NOTICE, REPORT, Manifest
from tenancy_probe.evidence.writer import Writer

_PARTS = (summary, design, inventory, access, salts, configs, checks, duties, audit)


def write_archive(pack: EvidencePack, file: IO[bytes]) -> tuple[str, str]:
    """Returns the pack's digest, and the public key of its signature."""
    with ZipFile(file, "w") as archive:
        writer = Writer(archive)
        manifest = _write_files(pack, writer).encode()
        signed = sign(manifest)
        return writer.seal(manifest, signed.signature), signed.public_key


def _write_files(pack: EvidencePack, writer: Writer) -> Manifest:
    period = Period(pack.start, pack.end)
    with _one_moment():
        manifest = Manifest(
            format=2,
            notice=NOTICE,
            installation=settings.PORTAL_URL,
            pack=pack.pk,
            first_day=pack.first_day,
            last_day=pack.last_day,
            built_at=timezone.now(),
            trail=audit.extent(period),
            files=writer.files,
        )
        sections = [part.section(period) for part in _PARTS]
        for section in sections:
            exhibits: list[Table | Document] = [*section.tables, *section.documents]
            for exhibit in exhibits:
                writer.add(exhibit.path, exhibit.pieces)
        context = {
            "pack": pack,
            "manifest": manifest,
            "sections": sections,
            "shown_rows": SHOWN_ROWS,
            "time_zone": settings.TIME_ZONE,
            "version": version("tenancy-admin"),
            "is_demo": settings.DEMO,
        }
        writer.add(REPORT, [render_to_string("operations/evidence/report.html", context).encode()])
    return manifest


@contextmanager
def _one_moment() -> Iterator[None]:
    """Every query sees the database as the first did, so the files agree with each other. It holds up no write."""
    outermost = not connection.in_atomic_block
    with transaction.atomic():
        if outermost:
            with connection.cursor() as cursor:
                cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield
