from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from threading import Event

import pytest
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection
from django.utils import timezone

from apps.audit.actions import Action
from apps.audit.models import Entry
from apps.common.errors import Unavailable
from apps.common.permissions import SYSTEM
from apps.jobs.models import Job
from apps.usage import retention, selectors, storage
from apps.usage.jobs import DropOldRecords
from apps.usage.models import DailyUsage, DroppedDay, Record, RejectedLine, Retention, WaitingRecord
from apps.usage.services import Ingested, ingest
from tests.apps.usage.records import NOON, record
from tests.support.factories import run_jobs

pytestmark = pytest.mark.usefixtures("march", "db")

# With 7 days' retention on 20 March, the 13th is the first day kept.
OLD = NOON - timedelta(days=2)
KEPT = NOON - timedelta(days=1, hours=12)


def keep(days):
    retention.set_retention(SYSTEM, days=days, reason="Policy.", drop_now=True)
    run_jobs(DropOldRecords.name)


def test_records_are_kept_for_ever_until_security_says_otherwise():
    assert ingest([record(time=NOON - timedelta(days=1000))]) == Ingested(stored=1)
    retention.drop_if_due()

    assert not Job.objects.exists()


def test_old_days_go_by_partition_and_their_totals_stay(pool):
    ingest([record(time=OLD), record(time=OLD), record(time=KEPT)])
    before = selectors.month_by_tenant(NOON.date())

    keep(7)

    assert list(Record.objects.values_list("time", flat=True)) == [KEPT]
    assert min(storage.partition_days()) == date(2024, 3, 13)
    assert selectors.month_by_tenant(NOON.date()) == before
    entry = Entry.objects.get(action=Action.RECORDS_DROPPED)
    assert (entry.target_id, entry.details) == ("2024-03-12", {"records": 2, "never_assigned": 0})


def test_the_schedule_drops_a_day_and_its_rejected_lines_once_they_are_old(monkeypatch):
    ingest([record(), record(status=-1)])
    RejectedLine.objects.update(received_at=NOON)
    keep(7)
    assert (Record.objects.count(), RejectedLine.objects.count()) == (1, 1)

    monkeypatch.setattr(timezone, "now", lambda: NOON + timedelta(days=8))
    retention.drop_if_due()
    run_jobs(DropOldRecords.name)

    assert (Record.objects.count(), RejectedLine.objects.count()) == (0, 0)


def test_records_that_still_wait_for_a_tenant_go_too():
    for time in (OLD, KEPT):
        WaitingRecord.objects.create(id=record().id, time=time, team="who", tokens=1, packed=b"")

    keep(7)

    assert WaitingRecord.objects.get().time == KEPT
    assert Entry.objects.get(action=Action.RECORDS_DROPPED).details == {"records": 0, "never_assigned": 1}


def test_the_page_asks_before_it_drops_anything(client_for, security):
    ingest([record(time=OLD), record()])
    client, answers = client_for(security), {"days": 7, "reason": "Policy."}

    assert "This would drop the records of" in client.post("/usage/retention/change/", answers).text
    assert Retention.current().days is None

    client.post("/usage/retention/change/", answers | {"drop_now": "on"})
    run_jobs(DropOldRecords.name)

    assert "1 record of 1 day, up to 12 Mar 2024" in client.get("/usage/retention/").text


def test_the_api_keeps_the_same_rules(api_for, security, tenant):
    ingest([record(time=OLD)])
    api, url, answers = api_for(security), "/api/v1/usage/retention/", {"days": 7, "reason": "Policy."}

    assert list(api.put(url, answers).json()) == ["drop_now"]
    assert list(api.put(url, answers | {"days": 10**9}).json()) == ["days"]
    assert api.put(url, answers | {"drop_now": True}).json()["days"] == 7
    run_jobs(DropOldRecords.name)

    assert api.get(url).json()["dropped_records"] == 1
    assert api.get("/api/v1/tenants/alpha/usage/", {"from": "2024-03-12T12:30Z"}).status_code == 400


def test_a_record_past_retention_is_refused_until_retention_is_lengthened():
    old = record(time=OLD)
    keep(7)

    assert ingest([old, record(time=KEPT)]) == Ingested(stored=1, rejected=1)
    assert "Have security lengthen the retention" in RejectedLine.objects.get().reason
    keep(None)
    assert ingest([old]) == Ingested(stored=1)


def test_a_longer_retention_does_not_let_a_dropped_record_count_twice():
    old = record(time=OLD)
    ingest([old])
    keep(7)
    keep(365)

    assert ingest([old, record(time=OLD - timedelta(days=1))]) == Ingested(stored=1, rejected=1)
    assert DailyUsage.objects.get(day=OLD.date()).requests == 1
    assert "totals are final" in RejectedLine.objects.get().reason


def test_whole_hours_are_still_counted_and_a_part_hour_is_refused():
    ingest([record(time=OLD + timedelta(minutes=40)), record()])
    keep(7)

    assert selectors.summary("alpha", OLD, NOON + timedelta(minutes=1)).requests == 2
    with pytest.raises(ValidationError, match=r"only whole hours .* 2024-03-12T12:00:00\+00:00 to"):
        selectors.summary("alpha", OLD + timedelta(minutes=30), NOON)


def test_only_security_sets_it_and_within_bounds(operator, security):
    with pytest.raises(PermissionDenied):
        retention.set_retention(operator, days=30, reason="Disk.")
    with pytest.raises(ValidationError, match="greater than or equal to 7"):
        retention.set_retention(security, days=0, reason="Disk.")

    retention.set_retention(security, days=30, reason="Policy.", drop_now=True)

    assert Entry.objects.get(action=Action.RETENTION_SET).details["changes"] == {"days": [None, 30]}


@pytest.mark.django_db(transaction=True)
def test_a_drop_gives_way_to_a_batch_under_way_and_then_takes_its_records_too(monkeypatch):
    old, storing, go_on = record(time=OLD), Event(), Event()
    add_new = storage.add_to_roll_ups

    def paused(days):
        storing.set()
        assert go_on.wait(60)
        add_new(days)

    def consume():
        try:
            return ingest([old])
        finally:
            connection.close()

    ingest([record(time=OLD)])
    monkeypatch.setattr(storage, "add_to_roll_ups", paused)
    monkeypatch.setattr(storage, "PATIENCE", "50ms")
    with ThreadPoolExecutor(1) as threads:
        batch = threads.submit(consume)
        assert storing.wait(60)
        Retention.objects.create(days=7)
        try:
            with pytest.raises(Unavailable):
                retention.drop_old_records()
        finally:
            go_on.set()
    monkeypatch.setattr(storage, "PATIENCE", "60s")
    retention.drop_old_records()
    Retention.objects.update(days=None)

    assert (batch.result(), ingest([old])) == (Ingested(stored=1), Ingested(rejected=1))
    assert DroppedDay.objects.get().records == DailyUsage.objects.get().requests == 2
