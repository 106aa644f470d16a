"""What earlier releases offered and stored still works. record.py made each folder here, and none is ever edited."""

import gzip
import json
import re
import shutil
from decimal import Decimal
from pathlib import Path

import pytest
from django.core.management import call_command
from django.db import connection

from apps.accounts.models import User
from apps.audit import head
from apps.audit.verification import verify
from apps.usage.services import ingest_lines
from tests.access.test_matrix import MATRIX
from tests.release import surface

pytestmark = pytest.mark.parametrize("release", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda at: at.name)


def test_the_command_line_keeps_every_command_and_option(release):
    assert set((release / "command-line.txt").read_text().splitlines()) - set(surface.command_line()) == set()


def test_the_api_keeps_every_route_parameter_and_field_and_requires_nothing_new(release, db):
    then = json.loads(gzip.decompress((release / "api.json.gz").read_bytes()))

    assert set(then["offers"]) - set(surface.api()) == set()
    now = dict(surface.required_by_api())
    assert {name: new for name, old in then["requires"].items() if (new := set(now[name]) - set(old))} == {}


def load_database(release):
    """All of it is undone with the test's transaction."""
    shutil.copy(release / "audit-head", head.path())
    with connection.cursor() as cursor:
        cursor.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        cursor.execute(gzip.decompress((release / "database.sql.gz").read_bytes()).decode())
        cursor.execute("RESET ALL; SET TIME ZONE 'UTC'")


def test_its_database_migrates_and_opens_whole_and_its_gateway_log_is_read(release, db, client_for, redis_client):
    facts = json.loads((release / "facts.json").read_text())
    load_database(release)
    call_command("migrate", verbosity=0)

    report = verify()
    assert (report.findings, report.entries) == ([], facts["audit_entries"])
    read = ingest_lines((release / "gateway-log.jsonl").read_bytes().splitlines())
    assert (read.duplicates, read.stored, read.rejected) == (10, 10, 0)

    auditor = client_for(User.objects.get(email="auditor@example.com"))
    usage = auditor.get("/api/v1/tenants/alpha/usage/?from=2024-04-01&to=2024-04-30").json()
    assert (usage["requests"], usage["refused"], usage["input_tokens"]) == (16, 4, 12_000)
    assert Decimal(auditor.get("/api/v1/tenants/alpha/statements/2024-04/").json()["total"]) == Decimal(facts["billed"])
    # A preview would call the LiteLLM that the database names.
    pages = [row for row, methods in MATRIX.items() if "A" in methods.get("GET", ()) and "/preview/" not in row]
    urls = [row.format_map(facts["objects"]) for row in pages if set(_names(row)) <= facts["objects"].keys()]
    assert len(urls) > 100
    assert [url for url in urls if auditor.get(url).status_code not in (200, 302, 400)] == []


def _names(row):
    return re.findall(r"{(\w+)}", row)
