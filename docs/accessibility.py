"""Runs axe-core, light and dark, on each kind of page that a demo role has a link to, and tries it at phone width.

Usage: python -m docs.accessibility PATH/TO/axe.min.js [PORTAL_URL [DIRECTORY_FOR_SCREENSHOTS]]
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import Page, ViewportSize, sync_playwright

from docs.screenshots import DEMO_URL, launch
from tests.support.crawl import crawl, demo_session, kind_of

ROLES = ("owner", "security", "finance", "operator", "auditor", "administrator")
DESKTOP, PHONE = ViewportSize(width=1360, height=900), ViewportSize(width=390, height=844)
AXE = """async options => (await axe.run({...options, resultTypes: ["violations"]})).violations
    .filter(({impact}) => ["serious", "critical"].includes(impact))
    .map(({id, nodes}) => `${id}, ${nodes.length} times: ${nodes[0].html.slice(0, 160)}`)"""
# A chart takes its new width a moment after the window does.
OVERFLOW = """async () => {
    const excess = () => document.documentElement.scrollWidth - innerWidth;
    if (excess() > 0) await new Promise(done => setTimeout(done, 1500));
    return excess();
}"""


def distinct_pages(page: Page, portal_url: str) -> Iterator[tuple[str, str]]:
    """Signs in as each role in turn. A page comes again only if it holds elements that it did not hold before."""
    seen: set[tuple[object, str]] = set()
    yield "nobody", f"{portal_url}/accounts/login/"
    for role in ROLES:
        session = demo_session(portal_url, role)
        page.context.add_cookies([{"name": k, "value": v, "url": portal_url} for k, v in session.cookies.items()])
        for reply in crawl(session, f"{portal_url}/"):
            if reply.headers["Content-Type"].startswith("text/html"):
                tags = re.findall(r'<\w+(?: class="[^"]*")?', reply.text.split("<main")[-1])
                if new := {(kind_of(reply.url), tag) for tag in tags} - seen:
                    seen |= new
                    yield role, reply.url


def faults(page: Page, axe: str) -> Iterator[str]:
    page.evaluate(axe)
    yield from (f"light: {fault}" for fault in page.evaluate(AXE, {}))
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size(PHONE)
    if (excess := page.evaluate(OVERFLOW)) > 0:
        yield f"phone: {excess} px too wide"
    # The rules that colour and width can change.
    rules = ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]
    yield from (f"dark phone: {fault}" for fault in page.evaluate(AXE, {"runOnly": rules}))


def main(axe_path: str, portal_url: str = DEMO_URL, pictures: str = "") -> int:
    axe, pages, found = Path(axe_path).read_text(), 0, 0
    with sync_playwright() as playwright:
        page = launch(playwright).new_page(bypass_csp=True)
        for role, url in distinct_pages(page, portal_url):
            pages += 1
            page.emulate_media(color_scheme="light")
            page.set_viewport_size(DESKTOP)
            page.goto(url)
            if page.locator("#swagger-ui").count():
                page.wait_for_selector(".opblock")
            if pictures:
                page.screenshot(path=Path(pictures, f"{pages:03}-{role}{urlsplit(url).path.replace('/', '_')}.png"))
            for fault in faults(page, axe):
                found += 1
                print(role, url, fault, flush=True)
    print(f"{found} faults on {pages} pages")
    return int(found > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
