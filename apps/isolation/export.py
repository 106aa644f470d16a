"""Runs as JSON, for downloads and the evidence pack. A run holds no key, salt or prompt."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec

from apps.catalog.models import Pool
from apps.isolation.models import CheckRun, PoolRun
from tenancy_probe.samples import Sample


def latest_run(pool: Pool) -> PoolRun | None:
    return pool.runs.defer("measurements").first()


def runs_between(start: datetime, end: datetime) -> Iterator[dict[str, Any]]:
    """Those that finished from `start` and before `end`, oldest first, read a few at a time."""
    runs = PoolRun.objects.filter(finished_at__gte=start, finished_at__lt=end).select_related("pool")
    return map(document, runs.order_by("pk").iterator(chunk_size=20))


def document(run: PoolRun) -> dict[str, Any]:
    checks = run.checks.select_related("grant__tenant", "grant__model", "accepted_by").defer("evidence")
    return {
        "id": run.pk,
        "pool": run.pool.slug,
        "verdict": run.verdict,
        "occasion": run.occasion,
        "depth": run.depth,
        "whole_pool": run.whole_pool,
        "is_baseline": run.is_baseline,
        "started_at": run.started_at.isoformat(),
        "finished_at": run.finished_at.isoformat(),
        "requests": run.requests,
        "fingerprint": run.fingerprint,
        "checks": run.findings,
        "grants": [_grant(check) for check in checks.order_by("pk")],
        "measurements": run.measurements,
    }


def _grant(check: CheckRun) -> dict[str, Any]:
    return {
        "tenant": check.grant.tenant.slug,
        "model": check.grant.model.name,
        "verdict": check.verdict,
        "salt_version": check.salt_version,
        "accepted_by": check.accepted_by.email if check.accepted_by else None,
        "acceptance_reason": check.acceptance_reason,
        "accepted_for_the_pool": check.accepted_under_id is not None,
    }


def sample_rows(run: PoolRun) -> Iterator[list[Any]]:
    """For a spreadsheet: a header, and a row for each request."""
    yield ["endpoint", "model", *Sample.__struct_fields__]
    for measurement in run.measured:
        for sample in measurement.samples:
            yield [measurement.endpoint, measurement.model, *msgspec.to_builtins(sample).values()]
