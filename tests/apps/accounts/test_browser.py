import pytest
from playwright.sync_api import expect

from apps.accounts.roles import Role
from apps.accounts.services.sign_in import set_sign_in_policy
from tests.apps.accounts.helpers import PASSWORD, code_for, with_password
from tests.support.browser import watched_pages

pytestmark = pytest.mark.django_db(transaction=True)

PATIENCE_MS = 60_000


def press(page, label):
    page.get_by_role("button", name=label, exact=True).click()


def sign_in(page, email, path):
    page.goto(path)
    page.get_by_label("E-mail address").fill(email)
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Sign in")


def test_an_invited_auditor_sets_a_password_and_a_second_factor_and_signs_in(live_server, settings):
    settings.PORTAL_URL = live_server.url
    administrator = with_password("administrator@example.com", Role.ADMINISTRATOR)
    with watched_pages() as new_page:
        admin, page = new_page(live_server.url), new_page(live_server.url)
        sign_in(admin, administrator.email, "/people/invite/")
        admin.get_by_label("Auditor").check()
        admin.get_by_label("E-mail address").fill("grace@example.com")
        press(admin, "Invite")
        link = admin.locator("#link").inner_text()
        set_sign_in_policy(administrator, require_second_factor=True)

        page.goto(link)
        page.get_by_label("Your name").fill("Grace")
        page.get_by_label("Choose a password").fill(PASSWORD)
        press(page, "Save and sign in")
        expect(page.get_by_alt_text("QR code")).not_to_have_js_property("naturalWidth", 0, timeout=PATIENCE_MS)
        page.get_by_label("Your current password").fill(PASSWORD)
        page.get_by_label("The code that the app shows").fill(code_for(page.locator("#key").inner_text(), 1))
        press(page, "Add second factor")
        recovery_code = page.locator("#codes").inner_text().split()[0]
        press(page, "Sign out")
        page.wait_for_url("**/accounts/login/**")

        sign_in(page, "grace@example.com", "/account/")
        page.get_by_label("Code").fill(recovery_code)
        press(page, "Sign in")
        expect(page.get_by_text("9 recovery codes left")).to_be_visible(timeout=PATIENCE_MS)
