"""Remakes the README's pictures from a fresh `make demo`. Usage: python docs/screenshots.py [PORTAL_URL]"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

IMAGES = Path(__file__).parent / "images"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def sign_in(page: Page, role: str) -> None:
    page.context.clear_cookies()
    page.goto("/accounts/login/")
    page.get_by_role("button", name=role, exact=True).click()


def main(portal_url: str = "http://127.0.0.1:8000") -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(base_url=portal_url, viewport={"width": 1360, "height": 1060})

        sign_in(page, "Owner")
        page.goto("/tenants/support-assistant/usage/")
        page.wait_for_selector("#chart-cost .main-svg")
        page.screenshot(path=IMAGES / "usage.png")

        sign_in(page, "Security")
        page.get_by_role("link", name="Procurement").click()
        page.locator("section", has_text="Sensitivity and placement").screenshot(path=IMAGES / "review.png")


if __name__ == "__main__":
    main(*sys.argv[1:])
