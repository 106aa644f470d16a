"""Writes a pack: each section's files, the report, and the signed manifest."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import IO
from zipfile import ZipFile

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from django.conf import settings
from django.db import connection, transaction
from django.template.loader import render_to_string
from django.utils import timezone
from hvac.api.secrets_engines import Transit

from apps.common.vault import vault
from apps.compliance.evidence import governance, isolation
from apps.compliance.evidence.exhibits import SHOWN_ROWS, Document, Table
from apps.compliance.models import EvidencePack
from apps.compliance.periods import Period
from tenancy_probe.evidence.manifest import NOTICE, REPORT, SIGNING_KEY, Manifest, Writer, signing_mount

# Signs a pack's manifest with a key that never leaves Vault.


@dataclass(frozen=True)
class Signed:
    signature: bytes
    # As PEM. It is that of the key's version which signed, so a rotation in Vault leaves older packs checkable.
    public_key: str


def sign(content: bytes) -> Signed:
    mount = signing_mount(settings.VAULT_MOUNT)
    with vault() as kv:
        transit = Transit(kv._adapter)  # type: ignore[attr-defined]
        made = transit.sign_data(SIGNING_KEY, base64.b64encode(content).decode(), mount_point=mount)["data"]
        key = transit.read_key(SIGNING_KEY, mount)["data"]["keys"][str(made["key_version"])]
    public_key = Ed25519PublicKey.from_public_bytes(base64.b64decode(key["public_key"]))
    return Signed(
        base64.b64decode(made["signature"].rpartition(":")[2]),
        public_key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode(),
    )


# Writes a pack: each section's files, the report, and the signed manifest.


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
            trail=governance.audit_extent(period),
            files=writer.files,
        )
        sections = [
            governance.summary_section(period),
            isolation.design_section(period),
            governance.inventory_section(period),
            governance.access_section(period),
            isolation.salts_section(period),
            isolation.configs_section(period),
            isolation.checks_section(period),
            governance.recurring_tasks_section(period),
            governance.audit_section(period),
        ]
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
        writer.add(REPORT, [render_to_string("compliance/evidence/report.html", context).encode()])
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
