"""Remakes the README's pictures from a fresh `make demo`. Usage: python docs/screenshots.py [PORTAL_URL]"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import Browser, Page, Playwright, sync_playwright

IMAGES = Path(__file__).parent / "images"
DEMO_URL = "http://127.0.0.1:8000"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def sign_in(page: Page, role: str) -> None:
    page.context.clear_cookies()
    page.goto("/accounts/login/")
    page.get_by_role("button", name=role, exact=True).click()


def launch(playwright: Playwright) -> Browser:
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


def shoot(page: Page, name: str, frame: str, last_card: str) -> None:
    """From the top of the frame to the end of the card with that heading."""
    page.wait_for_load_state("networkidle")
    clip = page.locator(frame).bounding_box()
    card = page.locator(".card", has=page.get_by_role("heading", name=last_card, exact=True)).bounding_box()
    assert clip
    assert card
    clip["height"] = card["y"] + card["height"] + 12 - clip["y"]
    page.screenshot(path=IMAGES / f"{name}.png", full_page=True, clip=clip)


def main(portal_url: str = DEMO_URL) -> None:
    with sync_playwright() as playwright:
        page = launch(playwright).new_page(base_url=portal_url, viewport={"width": 1360, "height": 1400})

        sign_in(page, "Owner")
        page.goto("/tenants/support-assistant/usage/")
        page.wait_for_selector("#chart-cost .main-svg")
        shoot(page, "usage", "body", "Time to first token")

        sign_in(page, "Security")
        page.get_by_role("link", name="Procurement").first.click()
        shoot(page, "review", "main", "Sensitivity and placement")

        page.goto("/proof/pools/shared/")
        page.get_by_role("link", name="Latest run").click()
        shoot(page, "proof", "main", "Tenant by tenant")

        sign_in(page, "Finance")
        page.goto("/billing/months/")
        page.get_by_role("region", name="Months").get_by_role("link").nth(1).click()
        shoot(page, "month", "main", "By tenant")


if __name__ == "__main__":
    main(*sys.argv[1:])
