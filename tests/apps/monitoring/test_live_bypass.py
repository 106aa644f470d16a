from django.utils import timezone

from apps.monitoring import alerts as monitoring_alerts
from apps.monitoring import engines
from apps.monitoring.engines import IN_TRANSIT
from apps.monitoring.models import Alert, AlertKind
from apps.usage.services import ingest_lines
from tests.support.platform import fresh_prompt


def test_a_real_check_raises_nothing_and_real_direct_calls_do(platform, monkeypatch):
    def alerts():
        ingest_lines(platform.gateway.log_text()[earlier:].splitlines())
        engines.scrape()
        later = timezone.now() + IN_TRANSIT
        with monkeypatch.context() as patch:
            patch.setattr(timezone, "now", lambda: later)
            # Nothing here empties the stream, so on a slow machine the feed would count as behind.
            patch.setattr(monitoring_alerts.feed, "feeds", lambda now: [])
            monitoring_alerts.watch_for_bypass()
        return list(Alert.objects.values_list("kind", flat=True))

    # The gateway checked the engine before the first reading of its counters.
    earlier = len(platform.gateway.log_text())
    engines.scrape()
    assert platform.provision().state == "live"
    assert alerts() == []

    platform.cached_in_engine(" ".join(fresh_prompt() for _ in range(200)))

    assert alerts() == [AlertKind.BYPASS]
