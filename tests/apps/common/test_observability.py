import json
import logging
from io import StringIO

import pytest
from django.db import OperationalError, connection

from apps.jobs.models import Job
from apps.jobs.runner import run_job
from tenancy_gateway.logs import JSONFormatter
from tests.support.factories import make_tenant


@pytest.fixture
def log_lines():
    handler = logging.StreamHandler(StringIO())
    handler.setFormatter(JSONFormatter())
    logging.root.addHandler(handler)
    yield lambda: [json.loads(line) for line in handler.stream.getvalue().splitlines()]
    logging.root.removeHandler(handler)


def test_a_requests_id_is_in_its_reply_its_log_line_and_its_jobs_lines(api_for, security, redis_client, log_lines):
    make_tenant()
    Job.objects.all().delete()

    reply = api_for(security).post("/api/v1/tenants/alpha/suspend/", {"reason": "A drill."})
    run_job(Job.objects.earliest("pk").pk)

    ours = [line["logger"] for line in log_lines() if line.get("request_id") == reply["X-Request-Id"]]
    assert {"apps.common.middleware", "apps.jobs.runner"} <= set(ours)


def test_the_proxys_id_is_taken_only_if_it_looks_like_one(client, db):
    def id_for(given):
        return client.get("/accounts/login/", headers={"X-Tenancy-Request-Id": given})["X-Request-Id"]

    assert id_for("ab" * 16) == "ab" * 16
    assert len(id_for("<script>")) == 32


def test_the_portal_is_alive_but_not_ready_without_its_database(client, db):
    def down(*_):
        raise OperationalError

    assert client.get("/readyz").status_code == 200
    with connection.execute_wrapper(down):
        assert (client.get("/healthz").status_code, client.get("/readyz").status_code) == (200, 503)
