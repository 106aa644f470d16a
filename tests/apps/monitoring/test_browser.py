import pytest
from playwright.sync_api import expect

from apps.monitoring import alerts
from tests.apps.monitoring.readings import engine_works
from tests.apps.usage.records import NOON
from tests.support.browser import watched_pages

PATIENCE_MS = 60_000


@pytest.mark.django_db(transaction=True)
def test_an_operator_follows_an_alert_to_its_chart_and_acknowledges_it(
    endpoint, replica, operator, live_server, client_for, settings
):
    engine_works(endpoint, NOON, [50_000])
    alerts.watch_for_bypass()
    cookie = client_for(operator).cookies[settings.SESSION_COOKIE_NAME]
    with watched_pages() as new_page:
        page = new_page(live_server.url)
        page.set_default_timeout(PATIENCE_MS)
        page.context.add_cookies([{"name": cookie.key, "value": cookie.value, "url": live_server.url}])

        page.goto("/")
        page.get_by_role("link", name="work that is not in the logs").click()
        page.get_by_role("link", name="Acknowledge").click()
        page.get_by_label("What did you find").fill("An old batch job.")
        page.get_by_role("button", name="Acknowledge").click()
        expect(page.get_by_text("An old batch job.")).to_be_visible(timeout=PATIENCE_MS)

        page.get_by_role("link", name="Load of Shared").click()
        expect(page.locator("#chart-logs .scatterlayer .point")).to_have_count(1, timeout=PATIENCE_MS)
        expect(page.locator("#chart-logs .legend")).to_contain_text("Unexplained")
