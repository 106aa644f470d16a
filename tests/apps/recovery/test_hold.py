"""What a restored installation does before it is released, and what the release does."""

import io
from datetime import timedelta

import pytest
from allauth.mfa.recovery_codes.internal.auth import RecoveryCodes
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.management import CommandError, call_command
from django.db import connection
from django.test import Client
from django.utils import timezone

from apps.accounts.models import User
from apps.accounts.services.people import invite
from apps.accounts.services.sign_in import add_second_factor
from apps.audit.actions import Action
from apps.audit.chain import Fault
from apps.audit.models import Entry
from apps.audit.services import record
from apps.audit.verification import verify
from apps.catalog import engine_keys
from apps.catalog.jobs import Reprice
from apps.catalog.models import BUILTIN, Pool
from apps.chargeback.services import current_epoch
from apps.common.permissions import SYSTEM
from apps.compliance.services import build_pack_now
from apps.gateways import reconciler
from apps.gateways.models import KeyHold, ProbeKey
from apps.gateways.services import create_key
from apps.gateways.snapshots import wanted_snapshot
from apps.isolation.models import ProbeToken
from apps.isolation.services.network_probes import issue_token
from apps.jobs import tasks
from apps.jobs.models import Job, JobState, Timer
from apps.jobs.registry import SCHEDULES, Schedule
from apps.litellm.models import Unadopted
from apps.notifications.models import Email
from apps.notifications.services import notify
from apps.recovery import services
from apps.recovery.jobs import DestroyOldSalts
from apps.salts.models import CacheScope, SaltState
from apps.salts.services import ensure_salt, scope_for
from apps.salts.store import latest_version
from tenancy_probe.evidence import verification
from tests.support.api import CheckedClient
from tests.support.factories import make_litellm, make_pool, make_tenant, make_user, run_jobs


@pytest.fixture(autouse=True)
def servers(db, vault, use_vault, redis_client):
    use_vault(vault)


def restore():
    """Returns the link."""
    services.begin_anew(SYSTEM, timezone.now())
    return services.issue_link(SYSTEM)


def secret_of(url):
    return url.split("/")[-2]


def release(url, **choices):
    return services.release(services.link_for(secret_of(url)), **choices)


def test_keys_are_held_until_the_release_which_happens_once(owner):
    tenant = make_tenant(owner=owner)
    kept, doomed = (create_key(owner, tenant, name=name).key for name in ("kept", "doomed"))
    later = timezone.now() + timedelta(minutes=9)
    ProbeKey.objects.create(digest="a" * 64, tenant=tenant.slug, pool=Pool.objects.get(), model="m", expires_at=later)

    link = services.link_for(secret_of(restore()))
    with pytest.raises(ValidationError, match="not on the list: key-unknown"):
        services.release(link, revoke=[doomed.pk, "key-unknown"])
    assert wanted_snapshot(BUILTIN).keys == wanted_snapshot(BUILTIN).pools["shared"].admissions == {}

    services.release(link, revoke=[doomed.pk])
    assert wanted_snapshot(BUILTIN).pools["shared"].admissions
    assert set(wanted_snapshot(BUILTIN).keys) == {kept.digest}
    with pytest.raises(PermissionDenied):
        services.release(link)


def test_no_old_token_session_or_link_works_before_the_release_or_after(operator, api_for, client_for):
    api, browser, invitation = api_for(operator), client_for(operator), invite(SYSTEM, email="new@example.com").link
    issue_token(operator, make_pool(), "tenant")
    of_an_earlier_restore = restore()

    url = restore()
    assert api.post("/api/v1/restore/", {"revoke": []}).status_code == 401
    assert api.get("/api/v1/me/").status_code == 503
    assert [Client().get(page).status_code for page in ("/accounts/login/", "/metrics/engines")] == [503, 503]
    assert browser.post(of_an_earlier_restore).status_code == 404
    assert KeyHold.in_force()

    release(url)
    assert api.get("/api/v1/me/").status_code == 401
    assert browser.get("/").url.startswith("/accounts/login/")
    assert [Client().get(page).status_code for page in (invitation, url)] == [404, 404]
    assert not ProbeToken.objects.exists()


def test_recovery_codes_are_void_since_they_may_have_been_spent(owner):
    RecoveryCodes.activate(owner)

    restore()

    assert not owner.authenticator_set.exists()
    assert owner.notifications.get().subject == "Your recovery codes no longer work"


def test_a_hold_that_left_tokens_usable_ends_them_at_the_release(operator, api_for):
    api = api_for(operator)
    KeyHold.objects.create(backup_made_at=timezone.now())

    release(services.issue_link(SYSTEM))

    assert api.get("/api/v1/me/").status_code == 401


def test_no_job_schedule_or_command_runs_before_the_release(monkeypatch):
    turns = []
    monkeypatch.setitem(SCHEDULES, "reach outside", Schedule(timedelta(hours=1), lambda: turns.append(1)))
    make_litellm("edge")
    url = restore()
    job = Job.objects.create(kind=Reprice.name, subject="rates")

    def work():
        tasks.run(job.pk)
        tasks.run_schedule("reach outside")
        job.refresh_from_db()
        return job.state, turns

    tasks.sweep()
    assert work() == (JobState.WAITING, [])
    assert not Timer.objects.exists()
    for command in (["verify"], ["litellm_preview", "edge"]):
        with pytest.raises(CommandError, match="waits for an administrator to release it"):
            call_command(*command)

    release(url)
    assert work() == (JobState.DONE, [1])


def test_mail_that_waited_in_the_backup_is_not_sent_again(owner, settings):
    settings.MAIL_SERVER = {"host": "127.0.0.1"}
    notify([owner], "Old news", link="/")

    restore()

    assert Email.objects.get().state == "unconfirmed"


def test_the_page_keeps_what_was_ticked_and_shuts_that_out(administrator, owner):
    tenant, url, browser = make_tenant(owner=owner), restore(), Client()
    ticks = {"deactivate": [owner.email], "suspend": [tenant.slug]}

    refused = browser.post(url, ticks | {"deactivate": [owner.email, administrator.email]})
    assert (refused.text.count(" checked"), "There is a problem" in refused.text) == (3, True)
    assert User.objects.get(pk=owner.pk).is_active

    assert "Released" in browser.post(url, ticks).text
    assert not User.objects.get(pk=owner.pk).is_active
    tenant.refresh_from_db()
    assert tenant.state == "suspended"
    assert Entry.objects.get(action=Action.KEYS_CONFIRMED).actor == "Tenancy Admin, by the release link"


def test_the_api_takes_the_links_secret(owner):
    key = create_key(owner, make_tenant(owner=owner), name="leaked").key
    api = CheckedClient(secret_of(restore()))

    held = api.get("/api/v1/restore/").json()
    assert ([each["id"] for each in held["keys"]], held["tenants"][0]["slug"]) == ([key.pk], "alpha")
    assert api.post("/api/v1/restore/", {"revoke": [key.pk], "suspend": ["nobody"]}).status_code == 400
    assert api.post("/api/v1/restore/", {"revoke": [key.pk]}).status_code == 204
    assert api.get("/api/v1/restore/").status_code == 401
    assert wanted_snapshot(BUILTIN).keys == {}


def test_the_credentials_that_are_lacking_are_listed_and_sent_to_operators(operator, settings):
    for slug in ("keyed", "lost-key"):
        make_pool(slug)
        Pool.objects.filter(slug=slug).update(
            engine_key_version=engine_keys.write(slug, "key") if slug == "keyed" else 1
        )
    make_litellm("lost-master", master_key_version=1)
    add_second_factor(make_user("before@example.com"), "JBSWY3DPEHPK3PXP")
    settings.SECRET_KEY = "another " * 9
    add_second_factor(make_user("since@example.com"), "JBSWY3DPEHPK3PXP")
    services.begin_anew(SYSTEM, timezone.now(), ["email_url"])

    missing = release(services.issue_link(SYSTEM))

    assert [line.partition(":")[0] for line in missing] == [
        "The setting email_url",
        f"The engine key of the pool {Pool.objects.get(slug='lost-key')}",
        "The master key of lost-master",
        "The second factor of before@example.com",
    ]
    assert operator.notifications.first().body == "\n".join(missing)


def test_on_servers_of_your_own_no_salt_is_destroyed_before_the_release_and_an_empty_vault_will_do(vault):
    ensure_salt(known := scope_for())
    (unknown := scope_for(unadopted=True)).versions.create(number=3, state=SaltState.IN_USE)

    def intact():
        return [sorted(engine_keys.intact_versions(f"salts/{scope.pk}")) for scope in (known, unknown)]

    url = restore()
    services.replace_salts(SYSTEM)
    assert (intact()[0], latest_version(unknown.pk)) == ([1, 2], 4)

    release(url)
    run_jobs(DestroyOldSalts.name)
    assert intact() == [[2], [4]]


def test_the_hold_covers_keys_that_only_litellm_knows():
    make_litellm("edge", observe_only=True, unadopted=Unadopted.SALT)
    CacheScope.objects.create(unadopted=True).versions.create(number=1, state=SaltState.IN_USE)

    def lets_strangers_in():
        snapshot = wanted_snapshot("edge")
        return snapshot.observe_only, snapshot.unadopted_salt is not None

    url = restore()
    assert lets_strangers_in() == (False, False)
    release(url)
    assert lets_strangers_in() == (True, True)


def test_config_versions_and_statement_numbers_start_a_new_epoch():
    version, epoch = reconciler.push(), current_epoch()

    restore()

    assert reconciler.push() > version + 10**9
    assert current_epoch() > epoch


def test_audit_numbers_jump_past_the_originals_and_a_removal_there_still_shows(owner):
    last = record(owner, Action.SIGNED_IN, owner)

    restore()

    assert Entry.objects.filter(number__gt=last.number).last().number > 10**12
    assert verify().findings == []
    pack = build_pack_now(SYSTEM, first_day=timezone.localdate() - timedelta(1), last_day=timezone.localdate())
    result = verification.verify(io.BytesIO(b"".join(pack.content())))
    assert (result.problems, result.audit_entries) == ([], Entry.objects.count() - 1)

    with connection.cursor() as cursor:
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE; ALTER TABLE audit_entry DISABLE TRIGGER USER")
        cursor.execute("DELETE FROM audit_entry WHERE number = %s", [last.number])
    assert [finding.fault for finding in verify().findings] == [Fault.REMOVED]
