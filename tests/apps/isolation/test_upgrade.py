"""What the first release's runs mean for its endpoints and tenants."""

from importlib import import_module

import pytest
from django.apps import apps

from tests.support.factories import make_pool, make_tenant
from tests.support.runs import make_run

migration = import_module("apps.isolation.migrations.0004_admit_what_had_passed")


@pytest.mark.parametrize(
    ("verdicts", "state", "stopped"),
    [
        ([], "waiting", []),
        (["pass"], "serving", []),
        (["pass", "inconclusive"], "serving", []),
        (["inconclusive"], "waiting", []),
        (["accepted"], "serving", []),
        (["pass", "fail", "inconclusive"], "failed", ["alpha"]),
        (["fail", "pass"], "serving", []),
    ],
)
def test_an_endpoint_that_had_passed_serves_on_and_a_standing_fail_is_contained(security, verdicts, state, stopped):
    pool = make_tenant(pool=make_pool()).grants.get().pool
    pool.endpoints.update(state="waiting", admitted_at=None)
    for verdict in verdicts:
        run = make_run(pool, verdict.replace("accepted", "inconclusive"))
        run.findings[0]["endpoint"] = pool.endpoints.get().url
        run.save()
        run.checks.update(accepted_by=security if verdict == "accepted" else None)

    migration.admit(apps, None)
    migration.stop_failed_calls(apps, None)

    assert pool.endpoints.get().config.state == state
    assert bool(pool.endpoints.get().accepted_settings) is (verdicts == ["accepted"])
    assert [fault.tenant for fault in pool.faults.filter(stops_calls=True)] == stopped
