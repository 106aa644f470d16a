"""Records this release for the tests of later ones. Run it once, when releasing: `pytest tests/release/record.py`."""

import gzip
import json
import subprocess
from datetime import date, timedelta
from decimal import Decimal
from importlib.metadata import version
from pathlib import Path

import msgspec
from django.db import connection

from apps.audit import head
from apps.audit.models import Entry
from apps.catalog.models import Pool
from apps.chargeback import services as chargeback_services
from apps.chargeback.models import Statement
from apps.usage.services import ingest
from tenancy_admin.stack.packages import install_servers
from tests.access.test_matrix import objects, people
from tests.apps.chargeback.conftest import committed
from tests.apps.usage.records import NOON, REFUSED, UNKNOWN, record
from tests.release import surface
from tests.support.factories import make_rate

__all__ = ["committed", "objects", "people"]

FOLDER = Path(__file__).parent / version("tenancy-admin")
APRIL = date(2024, 4, 1)


def test_record(committed, people, objects, postgres, redis_client):
    assert not FOLDER.exists(), f"{FOLDER.name} is recorded already. Raise the version in pyproject.toml first."
    start = NOON + timedelta(days=31)
    kinds = [{}, {"stream": False, "ttft_ms": None}, REFUSED, UNKNOWN, {"salt_version": 1, "sent_salt": True}]
    calls = [record(time=start + timedelta(hours=7 * n), **kinds[n % 5]) for n in range(20)]
    make_rate(Pool.objects.get(slug="shared"), ("1000", "100", "4000"))
    ingest(calls[:10])
    chargeback_services.close(people["F"], APRIL, accept_warnings=True)
    chargeback_services.issue(people["F"], APRIL)
    billed = Statement.objects.get(month__first_day=APRIL, tenant__slug="alpha").total
    assert billed > Decimal(0)
    head.advance()

    url = f"{postgres.url.rpartition('/')[0]}/{connection.settings_dict['NAME']}"
    dump = subprocess.check_output([install_servers() / "bin/pg_dump", "--inserts", "--no-owner", url], text=True)
    statements = "\n".join(line for line in dump.splitlines() if not line.startswith(("--", "\\")))
    FOLDER.mkdir()
    (FOLDER / "database.sql.gz").write_bytes(gzip.compress(statements.encode(), mtime=0))
    (FOLDER / "audit-head").write_text(head.path().read_text())
    (FOLDER / "gateway-log.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(calls))
    facts = {"objects": objects, "audit_entries": Entry.objects.count(), "billed": str(billed)}
    (FOLDER / "facts.json").write_text(json.dumps(facts, indent=1, default=str) + "\n")
    (FOLDER / "command-line.txt").write_text("".join(f"{line}\n" for line in sorted(set(surface.command_line()))))
    api = {"offers": sorted(set(surface.api())), "requires": dict(surface.required_by_api())}
    (FOLDER / "api.json.gz").write_bytes(gzip.compress(json.dumps(api, indent=1).encode(), mtime=0))
