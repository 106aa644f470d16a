"""Public traces, replayed through the real ingest and the real watchers, a quarter of an hour at a time."""

import csv
import json
from collections import defaultdict
from datetime import datetime, timedelta
from random import Random

import pytest
from django.utils import timezone

from apps.monitoring import alerts
from apps.monitoring.models import Alert, AlertKind
from apps.usage.services import ingest
from tests.apps.usage.records import NOON, record
from tests.support.factories import make_tenant
from tests.support.shared import shared

pytestmark = pytest.mark.shared_data

STEP = timedelta(minutes=15)
HOUR = timedelta(hours=1)
BLOCK_TOKENS = 512


def azure():
    """Each call is its second, input tokens, output tokens and block ids."""
    with shared("data/traces/AzureLLMInferenceTrace_conv.csv").open() as file:
        rows = [(datetime.fromisoformat(time), int(a), int(b)) for time, a, b in list(csv.reader(file))[1:]]
    return [((time - rows[0][0]).total_seconds(), prompt, output, []) for time, prompt, output in rows]


def mooncake():
    rows = map(json.loads, shared("data/traces/mooncake_conversation_trace.jsonl").read_text().splitlines())
    return [(row["timestamp"] / 1000, row["input_length"], row["output_length"], row["hash_ids"]) for row in rows]


def replay(trace, start, slower=1):
    """It starts with a cold cache, as after a rotation."""
    cache, random = set(), Random(1)
    for second, prompt, output, blocks in trace:
        hits = next((number for number, block in enumerate(blocks) if block not in cache), len(blocks))
        cache.update(blocks)
        cached = min(hits * BLOCK_TOKENS, prompt - 1)
        ttft = (45 + 0.11 * (prompt - cached)) * random.lognormvariate(0, 0.25)
        tokens = {"input_tokens": prompt, "cached_tokens": cached, "output_tokens": output}
        time = start + timedelta(seconds=second * slower)
        yield record(time=time, ttft_ms=ttft, duration_ms=ttft + 18 * output, **tokens)


@pytest.mark.parametrize(("trace", "objective_ms"), [(azure, 1000), (mooncake, 8000)])
def test_a_trace_raises_nothing_and_a_probe_planted_in_it_raises_one_alert(pool, trace, objective_ms, monkeypatch):
    make_tenant(ttft_objective_ms=objective_ms)
    calls = trace()
    # Over six hours, so that its beginning is the baseline of its end. Then at full speed, twice.
    records = [*replay(calls, NOON, slower=6), *replay(calls, NOON + 6 * HOUR), *replay(calls, NOON + 7 * HOUR)]
    planted = NOON + 7 * HOUR + STEP
    records += [
        record(time=planted + timedelta(seconds=2 * number), input_tokens=1024 + 16 * number, output_tokens=1)
        for number in range(100)
    ]
    steps = defaultdict(list)
    for each in records:
        steps[NOON + ((each.time - NOON) // STEP + 1) * STEP].append(each)

    for moment in sorted(steps):
        monkeypatch.setattr(timezone, "now", lambda moment=moment: moment)
        ingest(steps[moment])
        alerts.learn_habits()
        alerts.watch_for_probing()
        alerts.watch_latency()

    assert list(Alert.objects.values_list("kind", "raised_at")) == [(AlertKind.PROBING, planted + STEP)]
