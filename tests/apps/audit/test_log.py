import csv
import hashlib
import io
import json
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone
from openpyxl import load_workbook

from apps.audit import exports, head
from apps.audit.actions import Action
from apps.audit.models import Entry
from apps.audit.services import record
from apps.audit.views import EntryFilter
from apps.common.permissions import System


def append(actor="Robot", action=Action.JOB_RETRIED, **details):
    return record(System(actor), action, Entry(number=0), **details)


@pytest.fixture
def get(auditor, client_for):
    client = client_for(auditor)
    return lambda url="/audit/", **query: client.get(url, query)


def numbers(response):
    return [entry.number for entry in response.context["page"].entries]


def test_the_log_is_searched_and_filtered(get):
    wanted = append("ada@example.com", Action.KEY_REVOKED, tenant="alpha", reason="Leaked in a 100% public gist")
    append(tenant="alpha-2", note="ada@example.com")
    for query in [
        {"q": "GIST leaked"},
        {"q": "0%"},
        {"q": "revoked a key"},
        {"action": "key.revoked"},
        {"tenant": "Alpha"},
        {"person": "ADA@"},
    ]:
        assert numbers(get(**query)) == [wanted.number], query
    day = timezone.localdate(wanted.time)
    assert wanted.number in numbers(get(since=day, until=day))
    assert wanted.number not in numbers(get(since=day + timedelta(days=1)))
    assert wanted.number not in numbers(get(until=day - timedelta(days=1)))


@pytest.mark.parametrize("query", [{"since": "soon"}, {"action": "x"}, {"q": "x" * 201}, {"export": "pdf"}])
def test_bad_input_gets_a_message_and_no_file(get, query):
    assert 'role="alert"' in get(**{"export": "csv"} | query).text


def test_a_search_can_use_the_index(db):
    with connection.cursor() as cursor:
        cursor.execute("SET LOCAL enable_seqscan = off")
    assert "audit_entry_search" in EntryFilter({"q": "needle"}, Entry.objects.order_by()).qs.explain()


def test_pages_meet_and_take_a_fixed_number_of_queries(get):
    with CaptureQueriesContext(connection) as few:
        get()
    few = len(few)
    last = [append() for _ in range(60)][-1].number
    with CaptureQueriesContext(connection) as many:
        newest = numbers(get())
    assert len(many) == few
    older = numbers(get(before=newest[-1]))
    assert newest + older == list(range(last, 0, -1))
    assert numbers(get(after=older[0])) == newest
    assert numbers(get(before="9" * 30)) == numbers(get(before="x")) == newest


def test_an_entrys_page_shows_its_details_as_text(get):
    entry = append(reason="<script>x</script>")
    page = get(entry.get_absolute_url()).text
    assert "&lt;script&gt;x" in page
    assert entry.hash in page
    assert "does not match" not in page


def test_the_page_warns_when_the_head_is_gone(get):
    assert "cannot be vouched for" not in get().text
    head.path().unlink()
    assert "cannot be vouched for" in get().text


def test_an_export_has_all_that_it_takes_to_check_the_hashes(get):
    append(tenant="alpha", text="é", nested={"b": 1, "a": [None, True]})
    lines = [json.loads(line) for line in get(export="jsonl").getvalue().splitlines()]
    assert len(lines) == Entry.objects.count()
    for line in lines:
        stated, previous = line.pop("hash"), line.pop("previous_hash")
        content = json.dumps([previous, *line.values()], sort_keys=True, separators=(",", ":"))
        assert hashlib.sha256(content.encode()).hexdigest() == stated


def test_spreadsheets_hold_every_match_as_text(get, monkeypatch):
    monkeypatch.setattr(exports, "BATCH_SIZE", 2)
    entries = [append("=cmd()", tenant="alpha", n=n) for n in range(5)]
    rows = list(csv.DictReader(io.StringIO(get(export="csv", tenant="alpha").getvalue().decode("utf-8-sig"))))
    assert [(row["number"], row["actor"], row["details"], row["hash"]) for row in rows] == [
        (str(entry.number), "'=cmd()", json.dumps(entry.details), entry.hash) for entry in entries
    ]
    sheet = load_workbook(io.BytesIO(get(export="xlsx", tenant="alpha").content)).active
    assert (sheet.max_row, sheet["C2"].value, sheet["C2"].data_type) == (6, "=cmd()", "s")
    monkeypatch.setattr(exports, "MAX_XLSX_ENTRIES", 4)
    assert "Narrow the dates" in get(export="xlsx", tenant="alpha").text


def test_the_api_lists_exports_and_gives_the_head(auditor, operator, api_for):
    api, other = api_for(auditor), api_for(operator)
    first, second = append(tenant="alpha"), append(tenant="alpha")
    head.advance()
    page = api.get(reverse("api:audit-list"), {"tenant": "alpha", "page_size": 1}).json()
    assert page["results"][0]["previous_hash"] == first.hash
    assert api.get(page["next"]).json()["results"] == [api.get(reverse("api:audit-detail", args=[first.number])).json()]
    assert len(api.get(reverse("api:audit-export"), {"tenant": "alpha"}).getvalue().splitlines()) == 2
    assert api.get(reverse("api:audit-head")).json() == {"head": f"{second.number}:{second.hash}", "problem": None}
    assert api.get(reverse("api:audit-export"), {"since": "x"}).status_code == 400
    assert other.get(reverse("api:audit-export"), {"since": "x"}).status_code == 403


def test_an_entry_says_what_changed_in_words(get):
    entry = append(changes={"needs_tee": [False, True], "models": [[], ["a", "b"]], "odd": "shape"})

    changes = get(entry.get_absolute_url()).context["changes"]

    assert sorted(changes) == [("Models", "none", "a, b"), ("Needs tee", "No", "Yes")]
