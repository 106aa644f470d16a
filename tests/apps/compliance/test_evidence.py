import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from ipaddress import ip_network
from zipfile import ZipFile

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from django.core.management import CommandError, call_command
from django.db import connection
from django.utils import timezone
from hvac.exceptions import InvalidRequest

from apps.accounts.models import ApiToken
from apps.accounts.roles import Role
from apps.accounts.services.people import invite
from apps.accounts.services.tokens import create_token
from apps.audit.actions import Action
from apps.audit.models import Entry
from apps.audit.services import record
from apps.common.permissions import SYSTEM
from apps.compliance import services
from apps.compliance.evidence import governance
from apps.compliance.jobs import BuildEvidence
from apps.compliance.models import EvidencePack, Release
from apps.gateways.models import Key
from apps.gateways.services import create_key
from apps.jobs.models import Job
from apps.salts.models import CacheScope, SaltVersion
from apps.tenants.models import Sharer, SharingGroup
from tenancy_admin.stack import vault_access
from tenancy_probe.evidence.verification import verify
from tests.support.factories import make_litellm, make_pool, make_tenant, make_user, run_jobs
from tests.support.runs import make_run


@pytest.fixture(autouse=True)
def signing_vault(vault, use_vault):
    # The command runs with the portal's AppRole, and the job with the workers', which `platform` has.
    use_vault(vault, "portal")


class Pack:
    """Built for these days, or else for all up to today."""

    def __init__(self, first_day=date(2020, 1, 1), last_day=None):
        self.row = services.build_pack_now(SYSTEM, first_day=first_day, last_day=last_day or timezone.localdate())
        archive = io.BytesIO(b"".join(self.row.content()))
        self.result = verify(archive, self.row.digest, load_pem_public_key(self.row.public_key.encode()))
        with ZipFile(archive) as opened:
            names = [name for name in opened.namelist() if name != "manifest.sig"]
            self.files = {name: opened.read(name).decode("utf-8-sig") for name in names}

    def rows(self, name, *columns):
        return [tuple(row[column] for column in columns) for row in csv.DictReader(io.StringIO(self.files[name]))]

    def lines(self, name):
        return [json.loads(line) for line in self.files[name].splitlines()]


def march(day, hour=12):
    return datetime(2024, 3, day, hour, tzinfo=UTC)


@pytest.fixture
def travel(monkeypatch):
    return lambda moment: monkeypatch.setattr(timezone, "now", lambda: moment)


def test_a_pack_of_a_working_platform_has_its_proof_and_no_secret(platform, security, settings):
    engine_key = "sk-engine-0b7e41"
    keyed = platform.add_pool("keyed", platform.start_engine(api_key=engine_key).url, api_key=engine_key)
    tenant = platform.provision(pool=keyed)
    key, (_, token) = platform.key(tenant), create_token(security, name="script")
    link = invite(SYSTEM, email="new@example.com").link.split("/")[-2]
    security.set_password("correct horse battery staple")
    security.save()
    make_litellm()
    settings.MONITORING_NETWORKS = [ip_network("10.0.5.0/24")]
    secrets = [
        *(key, token, link, engine_key, security.password, settings.VAULT_SECRET_ID, settings.SECRET_KEY),
        *(platform.salt(scope) for scope in CacheScope.objects.all()),
        *(digest[:12] for model in (Key, ApiToken) for digest in model.objects.values_list("digest", flat=True)),
    ]

    pack = Pack()

    assert (pack.result.problems, pack.result.authentic) == ([], True)
    assert [(secret, name) for secret in secrets for name, text in pack.files.items() if secret in text] == []
    assert pack.rows("access/keys.csv", "Key id") == [(Key.objects.get().pk,)]
    assert pack.rows("salts/tenant-versions.csv", "Tenant", "Version") == [("alpha", "1")]
    assert [key["id"] for key in json.loads(pack.files["configs/builtin/config.json"])["keys"]] == [
        Key.objects.get().pk
    ]
    assert all(line in pack.files["configs/nginx.conf"] for line in ("allow 10.0.5.0/24;", '"POST /v1/completions";'))
    assert "return 404" in pack.files["configs/edge/tenancy.nginx.conf"]
    assert pack.rows("checks/tenants.csv", "Tenant", "Pool", "Verdict") == [("alpha", "keyed", "pass")]
    assert pack.rows("checks/runs.csv", "Pool", "Verdict") == [("keyed", "pass")]
    assert pack.lines("checks/runs.jsonl")[0]["measurements"]


def test_an_auditor_builds_a_pack_in_the_portal_and_can_compare_its_digest(auditor, client_for, monkeypatch):
    monkeypatch.setattr(services, "PART_BYTES", 5000)
    browser, period = client_for(auditor), {"first_day": "2020-01-01", "last_day": timezone.localdate()}
    (url,) = {browser.post("/evidence/new/", period).url for _ in range(2)}
    assert browser.get(f"{url}download/").url == url

    run_jobs(BuildEvidence.name)

    result = verify(io.BytesIO(browser.get(f"{url}download/").getvalue()))
    assert result.intact
    assert EvidencePack.objects.get().parts.count() > 1
    assert f"--digest {result.digest}" in browser.get(url).text
    assert url in browser.get("/evidence/", {"q": result.digest}).text
    logged = Entry.objects.filter(details__digest=result.digest).values_list("action", "actor")
    assert list(logged) == [("evidence.downloaded", auditor.email), ("evidence.built", "Tenancy Admin")]


def test_the_api_builds_one_too_and_a_repeated_job_changes_nothing(auditor, api_for):
    api = api_for(auditor)
    asked = api.post("/api/v1/evidence-packs/", {"first_day": "2024-01-01", "last_day": "2024-01-31"}).json()
    url = f"/api/v1/evidence-packs/{asked['id']}/"
    assert (asked["state"], api.get(f"{url}download/").status_code) == ("waiting", 400)

    run_jobs(BuildEvidence.name)
    built = api.get(url).json()
    Job.objects.update(state="waiting", notes={})
    run_jobs(BuildEvidence.name)

    assert built["state"] == "ready"
    public_key = load_pem_public_key(built["public_key"].encode())
    assert verify(io.BytesIO(api.get(f"{url}download/").getvalue()), built["digest"], public_key).authentic


def test_the_signing_key_outlasts_a_restart_and_cannot_leave_vault(db, vault):
    first, root = Pack(), vault.keyholder.client(vault.root_token)

    vault_access.provision(root, vault.approles)

    assert Pack().row.public_key == first.row.public_key
    assert not [name for name, text in first.files.items() if first.row.public_key.split()[3] in text]
    with pytest.raises(InvalidRequest, match="not exportable"):
        root.secrets.transit.export_key("evidence", "signing-key", mount_point="tenancy-signing")


@pytest.mark.parametrize(
    ("first", "last", "refusal"),
    [
        ("2024-02-01", "2024-01-31", "cannot end before it begins"),
        ("2024-02-01", "9999-12-31", "cannot end after today"),
        ("0001-01-01", "2024-01-31", "cannot begin before 2000"),
    ],
)
def test_a_period_that_makes_no_sense_is_refused(auditor, api_for, first, last, refusal):
    assert refusal in api_for(auditor).post("/api/v1/evidence-packs/", {"first_day": first, "last_day": last}).text
    assert not EvidencePack.objects.exists()


def test_the_trail_is_that_of_whole_days_in_the_billing_time_zone(owner, travel, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    for moment in (march(9, 14), march(9, 15), march(10, 14), march(10, 15)):
        travel(moment)
        record(owner, Action.SIGNED_IN, owner, hour=moment.hour, text="naïve \u2028 “quotes”", big=2**70)

    pack = Pack(date(2024, 3, 10), date(2024, 3, 10))

    assert pack.result.problems == []
    assert [line["time"][:13] for line in pack.lines("audit/trail.jsonl")] == ["2024-03-09T15", "2024-03-10T14"]


def test_access_is_listed_if_it_was_valid_at_any_time_in_the_period(owner):
    tenant = make_tenant(owner=owner)
    lives = {"before": (1, 9), "into": (1, 11), "throughout": (1, None), "out of": (20, 25), "after": (21, None)}
    for name, (made, revoked) in lives.items():
        key = create_key(owner, tenant, name=name).key
        Key.objects.filter(pk=key.pk).update(created_at=march(made), revoked_at=revoked and march(revoked))

    listed = Pack(date(2024, 3, 10), date(2024, 3, 20)).rows("access/keys.csv", "Name")

    assert sorted(listed) == [("into",), ("out of",), ("throughout",)]


def test_a_tenants_salt_record_follows_it_through_a_rotation_and_a_sharing_group(owner):
    tenant = make_tenant(owner=owner)
    group = SharingGroup.objects.create(name="Pair", proposed_by=owner)
    Sharer.objects.create(group=group, tenant=tenant, consented_by=owner, joined_at=march(12), left_at=march(20))
    own, shared = CacheScope.objects.get_or_create(tenant=tenant)[0], CacheScope.objects.create(group=group)
    for scope, number, written in [(own, 1, 1), (own, 2, 3), (own, 3, 11), (shared, 1, 13), (shared, 2, 25)]:
        SaltVersion.objects.create(scope=scope, number=number, state="retired", written_at=march(written))

    rows = Pack(date(2024, 3, 10), date(2024, 3, 31)).rows(
        "salts/tenant-versions.csv", "Cache scope", "Version", "From", "Until"
    )

    assert [(scope, version, start[8:10], end[8:10]) for scope, version, start, end in rows] == [
        ("alpha", "2", "03", "11"),
        ("alpha", "3", "11", "13"),
        ("Sharing group Pair", "1", "13", "20"),
        ("alpha", "3", "20", ""),
    ]


def test_an_acceptance_is_in_the_pack_of_the_day_on_which_it_was_given(security, travel):
    travel(march(1))
    run = make_run(make_tenant().grants.get().pool, "inconclusive", finished_at=march(1))
    run.checks.update(accepted_by=security, acceptance_reason="No counts.")
    travel(march(2))
    record(security, Action.CHECK_ACCEPTED, run.checks.get())
    travel(march(3))

    found = [Pack(march(day).date(), march(day).date()).rows("checks/accepted.csv", "Reason") for day in (2, 3)]

    assert found == [[("No counts.",)], []]


def test_the_summary_owns_up_to_pools_without_a_fresh_pass(db):
    for slug, verdict, age in [("sound", "pass", 0), ("old", "pass", 99), ("leaky", "fail", 0)]:
        make_tenant(slug, pool=(pool := make_pool(slug)))
        make_run(pool, verdict, finished_at=timezone.now() - timedelta(days=age))
    make_tenant("unchecked", pool=make_pool("unchecked"))
    make_pool("empty")

    assert Pack().rows("summary/open.csv", "What", "Count")[:2] == [
        ("Pools with tenants whose proof is missing, or not a pass", "2"),
        ("Pools with tenants whose proof is stale", "1"),
    ]


def test_the_report_says_what_it_is_and_shows_what_people_typed_as_text(security):
    typed = '=HYPERLINK("x")<script>alert(1)</script>'
    make_pool(routes=("GET /health",))
    services.notice_releases()
    services.review_release(security, Release.objects.get(), decision="signed_off", note="Read the notes.")
    services.assign_task(security, "retest", accountable=security)
    services.record_done(security, "retest", note=typed)

    pack = Pack()

    report = pack.files["report.html"]
    assert "It is not an attestation" in report
    assert "&lt;script&gt;" in report
    assert not any(tag in report for tag in ("<script", "<link", "<img"))
    assert [name for name in pack.files if f'href="{name}"' not in report] == ["report.html", "manifest.json"]
    assert pack.rows("duties/done.csv", "Note") == [(f"'{typed}",)]
    assert pack.rows("duties/release-reviews.csv", "New routes") == [("GET /health (closed)",)]
    assert ("Recurring tasks with no owner", "7") in pack.rows("summary/open.csv", "What", "Count")


def test_a_log_that_was_edited_in_the_database_gives_a_pack_that_says_so(owner, security):
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE audit_entry DISABLE TRIGGER USER")
    Entry.objects.filter(number=1).update(actor="someone else")

    pack = Pack()

    assert "Entry 1 does not match its hash" in pack.files["report.html"]
    assert pack.result.problems == ["Audit entry 1 does not match its hash. It was edited, or the one before it was."]


def test_the_command_writes_a_private_file_and_replaces_none(db, tmp_path, capsys):
    path = tmp_path / "pack.zip"

    call_command("evidence_pack", path, "--from=2024-01-01", "--json")

    written = path.read_bytes()
    assert verify(io.BytesIO(written), json.loads(capsys.readouterr().out)["digest"]).intact
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(CommandError, match="File exists"):
        call_command("evidence_pack", path, "--from=2024-01-01")
    assert path.read_bytes() == written


def test_a_wrong_call_of_the_command_leaves_nothing_behind(db, tmp_path):
    with pytest.raises(CommandError, match="cannot end after today") as raised:
        call_command(
            "evidence_pack", tmp_path / "p", "--from=2024-01-01", f"--to={timezone.localdate() + timedelta(9)}"
        )

    assert (raised.value.returncode, (tmp_path / "p").exists(), EvidencePack.objects.count()) == (2, False, 0)


@pytest.mark.django_db(transaction=True)
def test_a_change_made_while_a_pack_is_built_is_in_none_of_its_files(security, monkeypatch):
    first_section = governance.summary_section

    def add_someone():
        make_user("latecomer@example.com", Role.SECURITY)
        connection.close()

    def section_then_change(period):
        section = first_section(period)
        with ThreadPoolExecutor() as elsewhere:
            elsewhere.submit(add_someone).result()
        return section

    monkeypatch.setattr(governance, "summary_section", section_then_change)

    pack = Pack()

    assert Entry.objects.filter(target="latecomer@example.com").exists()
    assert [name for name, text in pack.files.items() if "latecomer" in text] == []
    assert pack.result.intact
