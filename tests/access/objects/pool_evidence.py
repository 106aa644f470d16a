import msgspec

from apps.catalog.models import Pool
from tenancy_probe.load import Caps, Plan

SEEN_BY = {}


def make(people):
    pool, operator = Pool.objects.get(slug="shared"), people["P"]
    probe = pool.network_probes.create(
        vantage="tenant",
        run_by=operator,
        verdict="pass",
        observations=[{}],
        findings=[{"name": "node:1", "verdict": "pass", "reason": "Closed."}],
    )
    return {
        "network_probe": probe.pk,
        "declaration": pool.declarations.create(topic="kv", setup={}, signed_by=operator).pk,
        "load_test": pool.load_tests.create(requested_by=operator, planned=msgspec.to_builtins(Plan(Caps(), ()))).pk,
    }
