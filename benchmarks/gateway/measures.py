"""One function for each row of the table."""

import asyncio
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import aiohttp
import psutil

from benchmarks.gateway.engine import HELD_MODEL
from benchmarks.gateway.load import BenchmarkError, Run, Target, chat_body
from benchmarks.gateway.servers import WHOLE_MODEL
from tenancy_gateway import routes
from tests.gateway.rig import Rig

LATENCY_ROUNDS = 5
OPEN_STREAMS = 1000


def median_latencies(targets: list[Target]) -> dict[str, float]:
    """One request at a time. The targets take turns, so that a slow spell of the machine falls on all."""
    body = chat_body(WHOLE_MODEL)
    for target in targets:
        target.check(body)
        target.load(body, connections=4, seconds=1)
    rounds = [[target.load(body, 1, 1).median_ms for target in targets] for _ in range(LATENCY_ROUNDS)]
    medians = map(statistics.median, zip(*rounds, strict=True))
    return {target.name: median for target, median in zip(targets, medians, strict=True)}


def throughputs(targets: list[Target], body: dict[str, Any], connections: int) -> dict[str, Run]:
    for target in targets:
        target.check(body)
    return {target.name: target.load(body, connections, seconds=8) for target in targets}


def slowest_revocation_ms(rig: Rig, keys: list[str]) -> float:
    """From before the snapshot is encoded until the last replica refuses the key."""
    slowest = 0.0
    for key in keys:
        if not all(replica.chat(key).ok for replica in rig.replicas):
            raise BenchmarkError("A key was refused before it was revoked.")
        rig.revoke(key)
        started = time.perf_counter()
        rig.publish()
        for replica in rig.replicas:
            while replica.chat(key).status_code != 401:
                if time.perf_counter() - started > 10:
                    raise BenchmarkError("A revoked key still worked after 10 s.")
        slowest = max(slowest, time.perf_counter() - started)
    return slowest * 1000


def slowest_request_ms(target: Target, rig: Rig, *, changing: bool) -> float:
    """Over four seconds, with or without a new snapshot twice a second."""
    with ThreadPoolExecutor() as threads:
        run = threads.submit(target.load, chat_body(WHOLE_MODEL), 1, 4)
        while changing and not run.done():
            rig.publish()
            time.sleep(0.5)
        return run.result().slowest_ms


async def megabytes_with_open_streams(target: Target) -> float:
    body = chat_body(HELD_MODEL, stream=True)

    async def open_stream(key: str) -> aiohttp.ClientResponse:
        response = await session.post(target.url + routes.CHAT, json=body, headers={"X-Api-Key": key})
        if b"word" not in await response.content.readline():
            raise BenchmarkError(f"A stream did not open: status {response.status}.")
        return response

    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=60)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        responses = await asyncio.gather(*map(open_stream, target.keys[:OPEN_STREAMS]))
        resident = psutil.Process(target.pid).memory_info().rss
        if any(response.closed for response in responses):
            raise BenchmarkError("A stream ended before memory was read.")
        for response in responses:
            response.close()
    return resident / 1e6
