import pytest
from playwright.sync_api import expect

from tests.support.browser import watched_pages
from tests.support.taps import drop_salt

pytestmark = pytest.mark.django_db(transaction=True)


def test_security_follows_a_failure_to_its_times_matrix_and_samples(site, live_server, client_for, security, settings):
    site.add("alpha")
    salt = site.platform.salt(site.add("beta").own_scope)
    site.run()
    site.tap.meddle = lambda path, body: body.get("cache_salt") == salt and drop_salt(path, body)
    run = site.run()
    cookie = client_for(security).cookies[settings.SESSION_COOKIE_NAME]

    with watched_pages() as new_page:
        page = new_page(live_server.url)
        page.set_default_timeout(60_000)
        page.context.add_cookies([{"name": cookie.key, "value": cookie.value, "url": live_server.url}])
        page.goto("/proof/")
        page.get_by_role("link", name="Shared", exact=True).click()
        page.get_by_role("link", name="Latest run").click()

        expect(page.locator(".boxlayer .trace")).to_have_count(5, timeout=60_000)
        expect(page.locator(".matrix tr", has_text="salt lost")).to_contain_text("beta")
        expect(page.get_by_text("no tenant's salt is lost was Pass and is Fail")).to_be_visible()
        samples = page.request.get(page.get_by_role("link", name="CSV").get_attribute("href")).text()

    assert len(samples.splitlines()) == 1 + sum(len(each.samples) for each in run.measured)
