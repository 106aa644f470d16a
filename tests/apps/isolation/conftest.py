import pytest

from apps.isolation.models import Depth
from apps.isolation.services.running import run_checks
from tests.support.engines import RunningEngine
from tests.support.taps import tapped


class Site:
    """A platform whose engine has a tap before it, with tenants that went live unchecked."""

    def __init__(self, platform, tap):
        self.platform, self.tap, self.pool = platform, tap, platform.pool
        self.add = platform.add_tenant

    def tap_the_front(self):
        front = self.platform.cleanup.enter_context(tapped(self.platform.gateway.url))
        self.platform.settings.INTERNAL_GATEWAY_URL = f"{front.url}/v1"
        return front

    def run(self, pool=None, depth=Depth.GATE, on_request=True):
        return run_checks(pool or self.pool, "Test", depth, on_request=on_request)


@pytest.fixture
def site(make_platform, quick_engine):
    with tapped(quick_engine.url) as tap:
        yield Site(make_platform(engine=RunningEngine(tap.url, quick_engine.model)), tap)
