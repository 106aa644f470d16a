"""Run by vLLM's own Python: reads cases on standard input, and prints what its cache manager hits for each request."""

import json
import sys

import torch
from vllm import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as specs
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.request import Request


def layers(case):
    attention = {"block_size": case["block_size"], "num_kv_heads": 1, "head_size": 1, "dtype": torch.float32}
    yield specs.FullAttentionSpec(**attention)
    if case["sliding_window"]:
        yield specs.SlidingWindowSpec(**attention, sliding_window=case["sliding_window"])
    if size := case["mamba_block_size"]:
        yield specs.MambaSpec(block_size=size, shapes=((1,),), dtypes=(torch.float32,), mamba_cache_mode="align")


def hits(case):
    block, grain = case["block_size"], case["mamba_block_size"] or case["block_size"]
    groups = [specs.KVCacheGroupSpec([f"layer{number}"], spec) for number, spec in enumerate(layers(case))]
    # 0 is the server's default.
    config = specs.KVCacheConfig(20_000, [], groups, prefix_cache_retention_interval=0)
    manager = KVCacheManager(config, 8192, grain, block, use_eagle=case["speculative"])
    hasher = kv_cache_utils.get_request_block_hasher(block, sha256)
    for number, (tokens, salt) in enumerate(case["requests"]):
        request = Request(str(number), tokens, SamplingParams(max_tokens=1), None, cache_salt=salt, block_hasher=hasher)
        blocks, hit, request.shared_prefix_boundary = manager.get_computed_blocks(request)
        # The scheduler ends a step wherever a Mamba state may be kept.
        stops = range(hit + grain, len(tokens), grain) if case["mamba_block_size"] else []
        for stop in [*stops, len(tokens)]:
            found = () if request.num_computed_tokens else (hit, blocks)
            manager.new_step_starts()
            assert manager.allocate_slots(request, stop - (request.num_computed_tokens or hit), *found) is not None
            request.num_computed_tokens = stop
        manager.free(request)
        yield hit


kv_cache_utils.init_none_hash(sha256)
print(json.dumps([list(hits(case)) for case in json.load(sys.stdin)]))
