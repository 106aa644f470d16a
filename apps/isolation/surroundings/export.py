"""This package's part of an evidence pack."""

from datetime import datetime
from typing import Any

import msgspec
from django.db.models import F, Q

from apps.isolation.surroundings.models import Declaration, InterNodeAddress, LoadTest, NetworkProbe
from apps.isolation.surroundings.models.network import PROBE_MAX_AGE


def evidence_between(start: datetime, end: datetime) -> dict[str, Any]:
    """From `start` up to `end`, with the earlier probes and declarations that could still count at `start`."""
    probes = NetworkProbe.objects.filter(created_at__gte=start - PROBE_MAX_AGE, created_at__lt=end)
    declarations = Declaration.objects.filter(Q(ended_at=None) | Q(ended_at__gte=start), signed_at__lt=end)
    tests = LoadTest.objects.filter(finished_at__gte=start, finished_at__lt=end)
    parts = {
        "inter_node_addresses": InterNodeAddress.objects.values("address", pool_slug=F("pool__slug")),
        "network_probes": probes.values("id", "vantage", "verdict", "findings", pool_slug=F("pool__slug")),
        "declarations": declarations.values("id", "topic", "wording", "signed_at", pool_slug=F("pool__slug")),
        "load_tests": tests.values("id", "planned", "measured", pool_slug=F("pool__slug")),
    }
    return msgspec.to_builtins({name: list(rows) for name, rows in parts.items()})
