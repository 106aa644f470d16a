"""Records of a real LiteLLM, and two published traces."""

import json
from collections import Counter

import pytest

from tests.apps.imports.logs.logs import START, counts, read, run, table, totals
from tests.support.shared import shared

pytestmark = pytest.mark.shared_data

AZURE = {"time": "TIMESTAMP", "time_zone": "UTC", "input_tokens": "ContextTokens", "output_tokens": "GeneratedTokens"}
MOONCAKE = {"time": "timestamp", "time_unit": "ms", "input_tokens": "input_length", "output_tokens": "output_length"}
WHOSE = {"default_tenant": "alpha", "default_model": "smol"}


def content(name):
    return shared(f"data/{name}").read_bytes()


def test_the_azure_trace_gives_its_published_sums(tenant):
    trace = content("traces/AzureLLMInferenceTrace_conv.csv")

    assert counts(run(trace, AZURE | WHOSE)) == (19_366, 0, 0)
    assert totals(tenant="alpha", pool="shared") == (19_366, 22_361_870, 4_088_665)


def test_the_mooncake_trace_gives_its_published_sums_however_often_it_is_imported(tenant):
    trace, fields = content("traces/mooncake_conversation_trace.jsonl"), MOONCAKE | WHOSE | {"start": str(START)}

    assert [counts(run(trace, fields)) for _ in range(2)] == [(12_031, 0, 0), (0, 12_031, 0)]
    assert totals(tenant="alpha", pool="shared") == (12_031, 144_793_823, 4_122_048)


def test_real_callback_records():
    records, faults = read(content("litellm/standard_logging_payload.jsonl"))

    assert (len({record.id for record in records}), faults) == (24, {})
    outcomes = {"ok": 16, "cut_off": 1, "engine_error": 3, "throttled": 1, "denied": 1, "bad_request": 2}
    assert Counter(record.outcome for record in records) == outcomes
    assert [number for number, record in enumerate(records, 1) if record.ttft_ms] == [2, 3, 4, 5, 6, 7, 8, 12]
    assert records[1].ttft_ms == pytest.approx(327.828)
    assert records[5].input_tokens is None


def test_real_spend_rows_read_alike_from_the_table_and_the_api():
    rows = content("litellm/spend_logs_rows.jsonl")
    records, _ = read(rows)

    assert [record.ttft_ms for record in records] == [None, 318, None, None, 39]
    assert read(table(list(map(json.loads, rows.splitlines())))) == (records, {})
    assert read(content("litellm/spend_logs_v2_page.json")) == ([records[4], records[3]], {})
