"""Reading figures off a usage page."""

import csv
import json
import re

from django.db import connection
from django.test.utils import CaptureQueriesContext


def traces(page, chart):
    (figure,) = re.findall(rf'data-part="{chart}-figure"><script[^>]*>(.*?)</script>', page.text)
    return {trace["name"]: trace for trace in json.loads(figure)["data"]}


def points(trace):
    return {x[:10]: y for x, y in zip(trace["x"], trace["y"], strict=True) if y is not None}


def headline(page, name):
    return re.search(rf"<dt>{name}</dt>\s*<dd>(.*?)</dd>", page.text)[1]


def own_queries(client, url):
    """Leaves out those of the frame, which are other apps' to pin."""
    with CaptureQueriesContext(connection) as queries:
        assert client.get(url).status_code in (200, 204)
    return sum(bool(re.search(r'FROM "(usage_|catalog_rate)', query["sql"])) for query in queries), len(queries)


def exported(client, url, **query):
    reply = client.get(url, {"export": "csv", **query})
    return list(csv.DictReader(reply.content.decode("utf-8-sig").splitlines()))
