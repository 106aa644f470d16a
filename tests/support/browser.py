"""Chromium through Playwright. A page that breaks the site's own rules fails its test."""

import os
import shutil
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest
from django.db import connections
from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
REPORT_VIOLATIONS = """
document.addEventListener("securitypolicyviolation", (event) => window.reportViolation(
    `${event.violatedDirective} blocked ${event.blockedURI} on ${event.documentURI}`));
"""


def chromium_on_path():
    return shutil.which("chromium") or shutil.which("chromium-browser")


def origin(url):
    return urlsplit(url)[:2]


class Pages:
    """Each call gives a page in a browser profile of its own, so that several people can be signed in."""

    def __init__(self, cleanup):
        self.problems = []
        self._cleanup = cleanup
        self._browser = None

    def __call__(self, base_url=None, **options):
        """`options` are those of Playwright's `new_context`. With no `base_url`, the first visit sets it."""
        self._browser = self._browser or self._cleanup.enter_context(_chromium())
        context = self._browser.new_context(base_url=base_url, **options)
        home = [origin(base_url)] if base_url else []

        def check_origin(request):
            if not request.url.startswith(("http:", "https:")):
                return
            if not home:
                home.append(origin(request.url))
            if origin(request.url) not in home:
                self.problems.append(f"Request to another origin: {request.url}")

        context.on("request", check_origin)
        context.on("weberror", lambda thrown: self.problems.append(f"Page error: {thrown.error}"))
        context.expose_function("reportViolation", lambda text: self.problems.append(f"CSP violation: {text}"))
        context.add_init_script(REPORT_VIOLATIONS)
        return context.new_page()

    def settle(self):
        """Playwright delivers events only during a call, so make one last call to each page."""
        for context in self._browser.contexts if self._browser else []:
            for page in context.pages:
                page.wait_for_timeout(50)


@contextmanager
def _chromium():
    # While Playwright runs, its event loop counts as running in this thread, which stops `asyncio.run` and
    # makes Django refuse queries. So it lasts for one test only, and Django is told that this is safe.
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setitem(os.environ, "DJANGO_ALLOW_ASYNC_UNSAFE", "1")
        browser = playwright.chromium.launch(executable_path=chromium_on_path(), args=QUIET)
        try:
            yield browser
        finally:
            browser.close()
            # Django opens separate connections under a running loop, and they would outlive it.
            connections.close_all()


@contextmanager
def watched_pages():
    with ExitStack() as cleanup:
        pages = Pages(cleanup)
        yield pages
        pages.settle()
    if pages.problems:
        pytest.fail("\n".join(pages.problems), pytrace=False)


@pytest.fixture
def new_page():
    with watched_pages() as pages:
        yield pages
