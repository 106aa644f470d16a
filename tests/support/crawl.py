"""Follows every link that a demo role can see."""

import html
import re
from collections import Counter
from urllib.parse import urljoin, urlsplit

import requests

# Sorting, paging and each further row of a list lead to more of the same.
OF_EACH_KIND = 2


def demo_session(portal_url, handle):
    session = requests.Session()
    session.get(f"{portal_url}/accounts/login/")
    token = {"csrfmiddlewaretoken": session.cookies["tenancy_csrf"]}
    assert session.post(f"{portal_url}/demo/sign-in/{handle}/", token).url == f"{portal_url}/"
    return session


def kind_of(url):
    parts = urlsplit(url)
    path = re.sub(r"(?<=/tenants/)[^/]+|key-\w+|\d+", "*", parts.path)
    return path, "export=csv" in parts.query


def crawl(session, *starts):
    """Yields each reply."""
    waiting, seen, kinds = list(starts), set(starts), Counter()
    while waiting:
        reply = session.get(waiting.pop(0), timeout=60)
        yield reply
        for href in re.findall(r'<a [^>]*href="([/?][^"#]*)', reply.text):
            url = urljoin(reply.url, html.unescape(href))
            if url not in seen and kinds[kind_of(url)] < OF_EACH_KIND and not re.search("sort=|xlsx", url):
                seen.add(url)
                kinds[kind_of(url)] += 1
                waiting.append(url)
