"""Request sizes from two public traces."""

import csv
import json
from pathlib import Path

AZURE = "data/traces/AzureLLMInferenceTrace_conv.csv"
MOONCAKE = "data/traces/mooncake_conversation_trace.jsonl"

# The input and output tokens of each request.
Sizes = list[tuple[int, int]]


def azure(shared: Path) -> Sizes:
    with (shared / AZURE).open() as file:
        return [(int(row["ContextTokens"]), int(row["GeneratedTokens"])) for row in csv.DictReader(file)]


def mooncake(shared: Path) -> Sizes:
    with (shared / MOONCAKE).open() as file:
        return [(row["input_length"], row["output_length"]) for row in map(json.loads, file)]
