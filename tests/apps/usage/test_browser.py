"""What only a browser can show: that Plotly draws under the policy, and that an open page keeps up."""

import pytest
from playwright.sync_api import expect

from apps.tenants.models import Tenant
from apps.usage import clock
from apps.usage.services import ingest
from tests.apps.usage.records import record
from tests.support.browser import watched_pages

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("tenant")]

PATIENCE_MS = 60_000
# Shortens the wait between polls.
HURRY = "{ const wait = setTimeout; setTimeout = (call, ms, ...rest) => wait(call, ms === 2000 ? 200 : ms, ...rest); }"


@pytest.fixture
def page(live_server, client_for, finance, settings):
    cookie = client_for(finance).cookies[settings.SESSION_COOKIE_NAME]
    with watched_pages() as new_page:
        page = new_page(live_server.url, timezone_id="Asia/Tokyo")
        page.set_default_timeout(PATIENCE_MS)
        page.add_init_script(HURRY)
        page.context.add_cookies([{"name": cookie.key, "value": cookie.value, "url": live_server.url}])
        yield page


def test_an_open_page_redraws_only_for_new_calls_and_names_are_drawn_as_text(page, march):
    def call():
        ingest([record(time=clock.midnight(clock.today()))])

    page.goto("/tenants/alpha/usage/")
    expect(page.get_by_role("heading", name="No calls yet")).to_be_visible()

    call()
    ttft = page.locator("#chart-ttft")
    expect(ttft.locator(".scatterlayer .point")).to_have_count(3, timeout=PATIENCE_MS)
    expect(ttft.locator(".xtitle")).to_have_text("Day (Asia/Tokyo)")
    expect(page.locator("#chart-cost .barlayer .point path:visible")).to_have_count(1)

    ttft.get_by_text("Show as a table").click()
    ttft.locator(".scatterlayer .point").last.hover(force=True)
    expect(ttft.locator(".hoverlayer")).to_contain_text("p95 : 198 ms")
    with page.expect_response(lambda response: response.status == 204):
        pass
    expect(ttft.locator(".hoverlayer")).to_contain_text("p95 : 198 ms")

    call()
    expect(ttft.get_by_text("2 samples")).to_be_visible(timeout=PATIENCE_MS)
    expect(ttft.get_by_role("cell", name="2", exact=True)).to_be_visible()

    name = '<a href="/">A&B</a>'
    Tenant.objects.update(name=name)
    page.goto("/costs/")
    expect(page.locator("#chart-costs .ytick")).to_have_text(name, timeout=PATIENCE_MS)
    expect(page.locator("#chart-costs .plot a")).to_have_count(0)
