from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from apps.audit.actions import Action
from apps.audit.models import Entry
from apps.jobs.registry import SCHEDULES
from apps.monitoring import alerts
from apps.monitoring.models import Alert, AlertKind
from apps.notifications.models import Notification
from apps.portal.attention import unacknowledged_alerts
from apps.salts.models import CacheScope, SaltState
from apps.usage.services import ingest
from tenancy_gateway import routes, spend
from tenancy_gateway.record import Outcome
from tests.apps.monitoring.readings import MINUTE
from tests.apps.usage.records import record
from tests.support.factories import make_tenant

pytestmark = pytest.mark.usefixtures("tenant", "redis_client")

HOUR = timedelta(hours=1)


def watch_all():
    alerts.learn_habits()
    for name, entry in SCHEDULES.items():
        if name.startswith("watch ") and entry.run.__module__.startswith("apps.monitoring"):
            entry.run()


def usual_calls(now, **fields):
    return [record(time=now - hours * HOUR, **fields) for hours in (3, 4, 5) for _ in range(40)]


def calls(at, **fields):
    return [record(time=at - MINUTE, **fields) for _ in range(40)]


def told(alert):
    readers = Notification.objects.filter(link=alert.get_absolute_url()).values_list("user__email", flat=True)
    return sorted(email.split("@")[0] for email in readers)


@pytest.fixture
def spent(redis_client):
    def reach(amount):
        spend.set_to(redis_client, "alpha", "2024-03", Decimal(amount))
        alerts.watch_budgets()
        return [alert.memo["level"] for alert in Alert.objects.order_by("pk")]

    return reach


def test_each_level_of_a_budget_is_raised_once_for_owners_and_finance(spent, finance, operator):
    assert [spent(amount) for amount in ("49.99", "50", "79", "80")] == [[], [50], [50], [50, 80]]
    assert spent("100") == spent("130") == [50, 80, 100]
    assert told(Alert.objects.ongoing().get()) == ["finance", "owner"]


def test_a_top_up_ends_the_alert_and_moves_the_levels(spent, tenant, now):
    assert spent("100") == [100]

    tenant.top_ups.create(month=now.date().replace(day=1), amount=50, reason="A launch.")

    assert spent("100") == spent("119") == [100]
    assert not Alert.objects.ongoing()
    assert spent("120") == [100, 80]
    assert dict(Alert.objects.ongoing().get().evidence)["Budget"] == "150.00 USD, with 50.00 USD of top-ups"


def test_a_key_s_own_budget_is_raised_apart_from_the_tenant_s_and_once_across_a_rotation(
    spent, tenant, owner, now, redis_client
):
    same = {"name": "batch", "last_four": "abcd", "created_by": owner, "expires_at": now + HOUR, "monthly_budget": 10}
    old = tenant.keys.create(digest="old", **same)
    spend.set_to(redis_client, "alpha", "2024-03", Decimal(10), key=old.pk)
    assert spent("10") == [100]
    assert Alert.objects.get().title == "Alpha: 100% of the budget of key batch (…abcd) for March 2024 is spent"

    tenant.keys.create(digest="new", lineage=old.pk, **same)

    assert spent("50") == [100, 50]
    assert Alert.objects.ongoing().count() == 2


def test_logged_spend_counts_when_the_gateways_counter_is_lost_and_ends_with_the_month(now, monkeypatch):
    ingest([record(input_tokens=90_000_000, cached_tokens=0)])
    alerts.watch_budgets()
    assert Alert.objects.ongoing().get().title == "Alpha: 80% of the budget for March 2024 is spent"

    monkeypatch.setattr(timezone, "now", lambda: now + timedelta(days=20))
    alerts.watch_budgets()
    assert not Alert.objects.ongoing()


def test_slow_calls_are_told_to_owners_and_operators_with_no_word_of_the_pool(now, operator, finance):
    ingest([*usual_calls(now), *calls(now, ttft_ms=900)])

    alerts.watch_latency()

    assert {alert.kind for alert in Alert.objects.all()} == {AlertKind.OBJECTIVE, AlertKind.SLOWDOWN}
    for alert in Alert.objects.all():
        assert told(alert) == ["operator", "owner"]
        assert "shared" not in f"{alert.title} {alert.evidence} {alert.advice}".lower()


def test_a_cold_cache_after_a_rotation_is_no_alert(tenant, now):
    scope, _ = CacheScope.objects.get_or_create(tenant=tenant)
    scope.versions.create(number=2, state=SaltState.IN_USE, written_at=now - 10 * MINUTE)
    ingest([*usual_calls(now), *calls(now, ttft_ms=900, cached_tokens=0)])

    watch_all()

    assert not Alert.objects.exists()


@pytest.mark.parametrize(
    ("cached_by_second", "raised"),
    [
        ({0: 800, 5: 800}, True),
        ({0: 0, 5: 800}, False),
        ({0: 16}, False),
        ({0: 800, 0.01: 0}, False),
        ({600: 800}, False),
    ],
)
def test_a_cached_prompt_on_the_first_call_under_a_new_salt(
    tenant, now, security, client_for, cached_by_second, raised
):
    scope, _ = CacheScope.objects.get_or_create(tenant=tenant)
    scope.versions.create(number=2, state=SaltState.IN_USE, written_at=now - 25 * MINUTE)
    ingest([record(time=now - 24 * MINUTE, salt_version=2, probe=True), record(time=now - 23 * MINUTE, salt_version=1)])
    ingest(
        record(time=now - 20 * MINUTE + timedelta(seconds=second), salt_version=2, cached_tokens=cached)
        for second, cached in cached_by_second.items()
    )

    alerts.watch_for_probing()

    pages = [client_for(security).get(alert.get_absolute_url()).text for alert in Alert.objects.all()]
    assert ["800 input tokens" in page and "since=2024-03-14T11%3A55" in page for page in pages] == [True] * raised


@pytest.mark.parametrize(
    ("fields", "raised"),
    [
        ({"output_tokens": 1}, True),
        ({"outcome": Outcome.CUT_OFF, "duration_ms": 210}, True),
        ({"sent_salt": True}, True),
        ({"outcome": Outcome.DENIED, "cause": "route_closed"}, True),
        ({"output_tokens": 1, "probe": True}, False),
        ({"output_tokens": 1, "input_tokens": 20}, False),
        ({"output_tokens": 0, "route": routes.EMBEDDINGS}, False),
        ({"outcome": Outcome.CUT_OFF, "ttft_ms": None}, False),
    ],
)
def test_which_calls_are_signs_of_probing(now, fields, raised):
    ingest([*usual_calls(now), *calls(now, **fields)])

    alerts.learn_habits()
    alerts.watch_for_probing()

    assert Alert.objects.exists() is raised


def test_an_episode_outlasts_a_pause_and_a_later_one_is_a_new_alert(now, monkeypatch):
    ingest(usual_calls(now))
    alerts.learn_habits()
    counts = []
    for minutes, probes in (0, True), (30, False), (50, True), (120, False), (130, True):
        moment = now + minutes * MINUTE
        monkeypatch.setattr(timezone, "now", lambda moment=moment: moment)
        ingest(calls(moment, output_tokens=1) if probes else [])
        alerts.watch_for_probing()
        counts.append((Alert.objects.count(), Alert.objects.ongoing().count()))

    assert counts == [(1, 1), (1, 1), (1, 1), (1, 0), (2, 1)]


def test_probing_is_kept_from_the_tenant_s_people_whatever_their_roles(now, tenant, owner, security, client_for):
    tenant.memberships.create(user=security, role="member")
    ingest([*usual_calls(now), *calls(now, output_tokens=1)])

    watch_all()

    alert = Alert.objects.get()
    assert told(alert) == ["approver"]
    for person in owner, security:
        assert not list(unacknowledged_alerts(person))
        assert alert.title not in client_for(person).get("/alerts/").text
        assert client_for(person).get(alert.get_absolute_url()).status_code == 404


def test_importing_an_old_log_raises_nothing(now):
    for then in now - 3 * HOUR, now - timedelta(days=40):
        ingest([*usual_calls(then), *calls(then, ttft_ms=9000, output_tokens=1)])
    ingest([record(time=now - timedelta(days=40), input_tokens=10**9)])

    watch_all()

    assert not Alert.objects.exists()


def test_queries_do_not_grow_with_the_tenants(now, spent):
    def queries(*slugs):
        for slug in slugs:
            ingest([*usual_calls(now, tenant=slug), *calls(now, tenant=slug, ttft_ms=900, output_tokens=1)])
        alerts.learn_habits(afresh=True)
        watch_all()
        with CaptureQueriesContext(connection) as captured:
            watch_all()
        return len(captured)

    spent("50")
    few = queries("alpha")
    more = [make_tenant(slug, ttft_objective_ms=500, monthly_budget=Decimal("0.01")).slug for slug in ("b", "c", "d")]

    assert queries(*more) == few
    assert Alert.objects.filter(tenant__slug="d").count() == 4


def test_an_owner_acknowledges_once_with_a_note_that_is_audited(spent, owner, finance, operator, client_for, api_for):
    spent("85")
    alert = Alert.objects.get()
    assert [len(list(unacknowledged_alerts(person))) for person in (owner, finance, operator)] == [1, 1, 0]

    page = client_for(owner).post(f"/alerts/{alert.pk}/acknowledge/", {"note": "A launch."}, follow=True)
    again = api_for(operator).post(f"/api/v1/alerts/{alert.pk}/acknowledge/", {"note": "Seen."})

    assert "A launch." in page.text
    assert (again.status_code, "already" in again.text) == (400, True)
    entry = Entry.objects.get(action=Action.ALERT_ACKNOWLEDGED)
    assert (entry.actor, entry.tenant, entry.details["note"]) == (owner.email, "alpha", "A launch.")
    assert spent("86") == [80]
    assert not list(unacknowledged_alerts(owner))


def test_a_budget_alert_leads_each_reader_to_what_they_can_do_about_it(spent, owner, finance, auditor, client_for):
    spent("85")
    url = Alert.objects.get().get_absolute_url()

    offered = [
        [link for _, link in client_for(each).get(url).context["links"][1:]] for each in (owner, finance, auditor)
    ]

    assert offered == [["/tenants/alpha/requests/new/"], ["/tenants/alpha/top-up/"], []]


def test_the_api_gives_an_alert_s_evidence_to_its_own_tenant_only(spent, owner, api_for):
    spent("85")

    (shown,) = api_for(owner).get("/api/v1/alerts/?show=waiting").json()["results"]

    assert (shown["tenant"], shown["pool"], shown["evidence"]["Used"]) == ("alpha", None, "85%")
    assert api_for(make_tenant("beta").owners[0]).get("/api/v1/alerts/").json()["results"] == []
