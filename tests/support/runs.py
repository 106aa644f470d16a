"""Stored check runs, for tests that measure nothing."""

import msgspec
from django.utils import timezone

from apps.isolation.fingerprint import fingerprint
from apps.isolation.models import Depth
from apps.isolation.results import Area, Result
from tenancy_probe.verdict import Verdict


def make_run(pool, verdict="pass", **fields):
    """With one result, and the same verdict for each of the pool's grants."""
    findings = msgspec.to_builtins([Result("Controls", Verdict(verdict), "As the test says.", area=Area.CACHE)])
    common = {"verdict": verdict, "occasion": "Test"}
    run = pool.runs.create(
        **common
        | {"depth": Depth.STANDARD, "whole_pool": True, "fingerprint": fingerprint(pool), "findings": findings}
        | {"measurements": [], "requests": 0, "started_at": timezone.now()}
        | fields
    )
    for grant in pool.grants.current():
        evidence = [] if verdict == "pass" else findings
        run.checks.create(grant=grant, salt_version=1, evidence=evidence, created_at=run.finished_at, **common)
    return run
