"""Runs and a pool's other evidence as JSON, for downloads and the evidence pack."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec
from django.db.models import Q

from apps.catalog.models import Pool
from apps.isolation.models import CheckRun, Declaration, LoadTest, NetworkProbe, PoolRun
from apps.isolation.serializers import DeclarationSerializer, LoadTestSerializer, NetworkProbeSerializer
from tenancy_probe.samples import Sample
from tenancy_probe.verdict import Verdict

# A run holds no key, salt or prompt.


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


# A pool's other evidence: network probes, declarations and load tests


def evidence_between(start: datetime, end: datetime) -> dict[str, Any]:
    """From `start` up to `end`, with the probes and declarations that counted at `start`."""
    earlier = NetworkProbe.objects.filter(created_at__lt=start).exclude(verdict=Verdict.INCONCLUSIVE)
    counted = earlier.order_by("pool_id", "vantage", "-pk").distinct("pool_id", "vantage").values("pk")
    probes = NetworkProbe.objects.filter(Q(pk__in=counted) | Q(created_at__gte=start, created_at__lt=end))
    declarations = Declaration.objects.filter(Q(ended_at=None) | Q(ended_at__gte=start), signed_at__lt=end)
    tests = LoadTest.objects.filter(created_at__gte=start, created_at__lt=end)
    evidence = {
        "present_inter_node_addresses": {
            pool.slug: list(map(str, pool.inter_node_addresses.all()))
            for pool in Pool.objects.prefetch_related("inter_node_addresses")
        },
        "network_probes": NetworkProbeSerializer(probes.select_related("pool", "run_by"), many=True).data,
        "declarations": DeclarationSerializer(declarations.select_related("pool", "signed_by"), many=True).data,
        "load_tests": LoadTestSerializer(tests.select_related("pool", "requested_by", "job"), many=True).data,
    }
    # Plain lists and dicts, with no serializer behind them.
    return json.loads(json.dumps(evidence))
