"""This package's part of an evidence pack, in the shapes that the API gives."""

import json
from datetime import datetime
from typing import Any

from django.db.models import Q

from apps.catalog.models import Pool
from apps.isolation.surroundings.api.serializers import (
    DeclarationSerializer,
    LoadTestSerializer,
    NetworkProbeSerializer,
)
from apps.isolation.surroundings.models import Declaration, LoadTest, NetworkProbe
from tenancy_probe.verdict import Verdict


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
