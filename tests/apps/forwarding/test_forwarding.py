import json
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest

from apps.audit.actions import Action
from apps.audit.models import Entry
from apps.audit.services import record
from apps.common.errors import Unavailable
from apps.forwarding import services
from apps.forwarding.models import Log, Parcel, Progress
from apps.usage.consumer import consume_once
from tests.apps.usage.records import record as usage_record
from tests.apps.usage.test_consumer import ship
from tests.stack.upstream import serving


@pytest.fixture
def collector(db, settings, monkeypatch):
    monkeypatch.setattr(services, "ENTRIES_PER_POST", 2)
    monkeypatch.setattr(services, "LINES_PER_PARCEL", 2)
    state = SimpleNamespace(lines=[], statuses=[])

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            status = state.statuses.pop(0) if state.statuses else 204
            if status == 204 and self.headers["Authorization"] == "Bearer collector":
                state.lines += map(json.loads, body.splitlines())
            self.send_response(status)
            self.end_headers()

    with serving(Collector) as address:
        settings.FORWARD_AUDIT_URL = settings.FORWARD_REQUESTS_URL = f"http://{address}/"
        settings.FORWARD_AUTHORIZATION = "Bearer collector"
        yield state


def test_every_audit_entry_arrives_in_order_across_an_outage(collector, security):
    for _ in range(5):
        record(security, Action.SIGNED_IN, security)
    collector.statuses = [204, 503]

    with pytest.raises(Unavailable, match="answered 503"):
        services.forward_audit()
    assert services.oldest_waiting()[Log.AUDIT] == Entry.objects.get(number=3).time
    services.forward_audit()
    services.forward_audit()

    assert [line["hash"] for line in collector.lines] == [entry.hash for entry in Entry.objects.oldest_first()]
    assert (services.oldest_waiting()[Log.AUDIT], Progress.objects.get().error) == (None, "")


def test_request_lines_wait_until_the_collector_takes_them(collector):
    services.keep_for_forwarding([b'{"n": 1}\n', b'{"n": 2}', b'{"n": 3}'])
    collector.statuses = [302]

    with pytest.raises(Unavailable):
        services.forward_requests()
    services.forward_requests()

    assert collector.lines == [{"n": 1}, {"n": 2}, {"n": 3}]
    assert not Parcel.objects.exists()


def test_operators_see_why_forwarding_is_held_up_until_it_goes_on(collector, redis_client, operator, client_for):
    services.keep_for_forwarding([b"{}"])
    collector.statuses = [401]
    page = client_for(operator)

    with pytest.raises(Unavailable):
        services.forward_requests()
    assert "requests log is held up. The log collector answered 401." in page.get("/load/").text
    services.forward_requests()
    assert "held up" not in page.get("/load/").text.lower()


def test_a_turn_with_nothing_to_send_writes_nothing(collector, django_assert_num_queries):
    services.forward_requests()

    with django_assert_num_queries(2):
        services.forward_requests()


def test_what_the_consumer_stores_is_forwarded(collector, redis_client):
    call = usage_record()
    ship(redis_client, "receipt", call)

    consume_once("test", wait_ms=1)
    services.forward_requests()

    assert [line["id"] for line in collector.lines] == [str(call.id)]


def test_nothing_is_kept_without_a_collector(db):
    services.keep_for_forwarding([b"{}"])
    services.forward_audit()

    assert (Parcel.objects.count(), Progress.objects.count(), services.oldest_waiting()) == (0, 0, {})
