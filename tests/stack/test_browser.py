"""The browser plug-in must catch what it is there to catch."""

import asyncio
from http.server import BaseHTTPRequestHandler

import pytest

from tests.stack.upstream import serving
from tests.support.browser import watched_pages


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        other_origin = f"http://localhost:{self.server.server_port}/"
        pages = {
            "/inline": ("script-src 'self'", "<script>1</script>"),
            "/throws": ("", "<script>throw new Error('broken')</script>"),
            "/elsewhere": ("", f"<img src='{other_origin}'>"),
        }
        policy, body = pages.get(self.path, ("default-src 'self'", "<h1>Fine</h1>"))
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Security-Policy", policy)
        self.end_headers()
        self.wfile.write(body.encode())


def visit(address, *paths):
    with watched_pages() as new_page:
        page = new_page(f"http://{address}")
        page.goto("/")
        assert page.inner_text("h1") == "Fine"
        assert new_page.problems == []
        for path in paths:
            page.goto(path)
            new_page.settle()


def test_violations_errors_and_other_origins_fail_the_test_and_leave_no_event_loop_running():
    with serving(Site) as address, pytest.raises(pytest.fail.Exception) as failure:
        visit(address, "/inline", "/throws", "/elsewhere")

    kinds = {line.split(":")[0] for line in str(failure.value).splitlines()}
    assert kinds == {"CSP violation", "Page error", "Request to another origin"}
    assert asyncio.run(asyncio.sleep(0, "ran")) == "ran"
