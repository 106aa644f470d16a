"""The simulated engine's cache, held to vLLM's own cache manager."""

import json
import random
import subprocess
from pathlib import Path

import psutil
import pytest

from tenancy_probe.caller import Caller
from tenancy_probe.engine.__main__ import make_parser, read_options
from tenancy_probe.engine.core import Rank
from tenancy_probe.shape import measure_ranks, pinned
from tests.probe.calls import GENERATIVE_ROUTES

pytestmark = pytest.mark.real_engine

LAYERS = [[], ["--sliding-window=32"], ["--sliding-window=100"], ["--mamba-block-size=32", "--block-size=32"]]
CASES = [["--mamba-block-size=64"], *([*layers, *drafts] for layers in LAYERS for drafts in ([], ["--speculative"]))]


def requests(chance):
    """Prompts that share a start of any length, under two salts and none."""
    for _ in range(20):
        start = [chance.randrange(30_000) for _ in range(300)]
        lengths = chance.sample(range(1, 300), 2)
        for _ in range(12):
            ending = [chance.randrange(30_000) for _ in range(chance.choice([0, 4, 9, 40]))]
            yield start[: chance.choice(lengths)] + ending, chance.choice(["a", "a", "a", "b", None])


def test_each_kind_of_cache_hits_what_vllms_manager_hits(real_vllm):
    sent, cases, simulated = list(requests(random.Random(1))), [], []
    for flags in CASES:
        options = read_options(make_parser().parse_args(["--model=smol", *flags]))
        names = "block_size", "sliding_window", "mamba_block_size", "speculative"
        cases.append({name: getattr(options, name) for name in names} | {"requests": sent})
        rank = Rank(options)
        simulated.append([rank.use(tokens, model="smol", salt=salt).cached for tokens, salt in sent])

    python = psutil.Process(real_vllm.pid).cmdline()[0]
    # -P, since the modules beside the script are not for vLLM to import.
    command = [python, "-P", Path(__file__).with_name("vllm_manager.py")]
    printed = subprocess.check_output(command, input=json.dumps(cases), text=True)

    assert simulated == json.loads(printed.splitlines()[-1])
    assert len({tuple(hits) for hits in simulated}) == len(CASES)


def test_the_same_routes_refuse_a_rank_in_the_same_words(real_vllm, simulated):
    def refusals(engine):
        caller = Caller("the engine", f"{engine.url}/v1", None)
        assert measure_ranks(caller, model=engine.model, route=GENERATIVE_ROUTES[0]) == 1
        return [pinned(caller, 1).send(route, engine.model, "Hello", {}).refusal for route in GENERATIVE_ROUTES]

    assert refusals(simulated) == refusals(real_vllm)
