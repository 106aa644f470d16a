from datetime import timedelta

from apps.approvals import services as approval_services
from apps.approvals.models import AccessRequest
from apps.demo import traffic
from apps.demo.history import add_monitoring
from apps.monitoring import alerts, feed, load
from apps.monitoring.models import Alert, AlertKind, PoolHour
from apps.usage.models import Record
from apps.usage.periods import Period
from apps.usage.services import ingest
from tenancy_admin.stack.host import free_port
from tests.support.factories import answers, make_tenant


def test_the_demo_s_engines_agree_with_its_logs_and_a_second_start_adds_nothing(pool, replica, owner, now):
    pool.endpoints.update(url=f"http://127.0.0.1:{free_port()}")
    approval_services.start_request(owner, **answers())
    AccessRequest.objects.update(created_at=now)
    profiles = []
    for slug in "data-platform", "docs-search", "marketing-copy":
        tenant = make_tenant(slug, ttft_objective_ms=1500)
        # The traffic is seeded by the key's id.
        key = tenant.keys.create(id=f"{slug}1", name="production", digest=slug, created_by=owner, expires_at=now)
        profiles.append(traffic.TrafficProfile(slug, key.pk, "smol", "shared", 150, 3400, 240, 0.8))
    ingest(traffic.generate(profiles, start=now - timedelta(days=3), end=now, seed="demo"))

    add_monitoring()
    first = Record.objects.count(), list(PoolHour.objects.order_by("hour").values())
    add_monitoring()

    assert (Record.objects.count(), list(PoolHour.objects.order_by("hour").values())) == first
    (shown,) = load.loads(load.pools(), Period.DAY, feed.feeds())
    assert shown.engine_tokens == shown.logged_tokens > 0
    assert [(each.slowed, each.busier) for each in shown.crowding] == [("docs-search", "data-platform")]
    for watch in alerts.watch_latency, alerts.watch_feeds, alerts.watch_for_bypass:
        watch()
    assert list(Alert.objects.values_list("kind", "tenant__slug")) == [(AlertKind.PROBING, "marketing-copy")]
