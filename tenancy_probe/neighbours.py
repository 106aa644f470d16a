"""A bounded, open-loop load of streamed requests: they arrive on a schedule, however slow the answers are."""

import asyncio
import os
import random
import ssl
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event

import aiohttp
import msgspec

from tenancy_probe.caller import Usage
from tenancy_probe.load import DRAIN_SECONDS, Caps, Fate, Load, Run, Sample, Shape
from tenancy_probe.prompts import WORDS
from tenancy_probe.transport import CONNECT_SECONDS, Reply

STOP_SECONDS = 1

# By tenant and model.
Keys = Mapping[tuple[str, str], str]


class _Usage(Usage):
    completion_tokens: int = 0


class _Chunk(msgspec.Struct):
    choices: list[object] = []
    usage: _Usage | None = None
    error: object = None


class _Failed(Exception):
    pass


def schedule(load: Load, seconds: float) -> list[tuple[float, Shape]]:
    """Poisson arrivals, given their number. A tenant has the same ones in every run, so that runs compare."""
    chance = random.Random(load.tenant)
    shapes = chance.choices(load.shapes, [shape.weight for shape in load.shapes], k=load.requests)
    return list(zip(sorted(chance.uniform(0, seconds) for _ in shapes), shapes, strict=True))


def send_load(
    base_url: str, keys: Keys, loads: Sequence[Load], caps: Caps, *, stop: Callable[[], bool] = lambda: False
) -> Run | None:
    """None if `stop`, which is asked now and then in this thread, cut the run short. `base_url` ends in /v1."""
    if sum(load.requests for load in loads) > caps.requests:
        raise ValueError("The loads hold more requests than the cap allows.")
    sender = _Sender(base_url, keys, caps)
    # In a thread of its own, so that a slow `stop` delays no request and no reading of the clock.
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(asyncio.run, sender.run(loads))
        try:
            while not wait([running], STOP_SECONDS).done:
                if stop():
                    return None
        finally:
            sender.stopped.set()
        return running.result()


class _Sender:
    def __init__(self, base_url: str, keys: Keys, caps: Caps) -> None:
        self.url, self.keys, self.caps = f"{base_url}/completions", keys, caps
        self.stopped = Event()
        self.in_flight: Counter[str] = Counter()
        self.prefixes: dict[str, list[str]] = {}

    async def run(self, loads: Sequence[Load]) -> Run:
        trusted = ssl.create_default_context(cafile=os.environ.get("REQUESTS_CA_BUNDLE"))
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=trusted),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        ) as self.session:
            started = time.monotonic()
            deadline = started + self.caps.seconds + DRAIN_SECONDS
            calls = [
                asyncio.create_task(self.arrive(load, shape, started + offset))
                for load in loads
                for offset, shape in schedule(load, self.caps.seconds)
            ]
            all_done = asyncio.gather(*calls, return_exceptions=True)
            while not all_done.done() and time.monotonic() < deadline and not self.stopped.is_set():
                await asyncio.wait([all_done], timeout=0.1)
            seconds = max(time.monotonic() - started, self.caps.seconds)
            for call in calls:
                call.cancel()
            await all_done
        return Run(round(seconds, 3), [call.result() for call in calls if not call.cancelled()])

    async def arrive(self, load: Load, shape: Shape, when: float) -> Sample:
        await asyncio.sleep(when - time.monotonic())
        # A probe key has no limits, so the tenant's own is kept here.
        if load.at_once and self.in_flight[load.tenant] >= load.at_once:
            return Sample(load.tenant, Fate.THROTTLED)
        if self.in_flight.total() >= self.caps.concurrency:
            return Sample(load.tenant, Fate.HELD_BACK)
        sample, prompt = Sample(load.tenant, Fate.ANSWERED), self.prompt(load.tenant, shape)
        self.in_flight[load.tenant] += 1
        sent = time.monotonic()
        try:
            await self.stream(sample, shape, prompt, sent)
        except asyncio.CancelledError:
            # The run is over. To leave out those that waited longest would flatter the pool.
            if sample.ttft_ms is None:
                sample.fate, sample.ttft_ms = Fate.UNANSWERED, _ms_since(sent)
        except _Failed as failure:
            sample.fate, sample.error = Fate.FAILED, str(failure)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # The library's own messages can quote request headers.
            sample.fate, sample.error = Fate.FAILED, f"The connection or the stream broke ({type(error).__name__})"
        finally:
            self.in_flight[load.tenant] -= 1
        return sample

    def prompt(self, tenant: str, shape: Shape) -> str:
        """As much of it repeats within the run as the tenant finds in the cache. Nothing repeats between runs."""
        prefix = self.prefixes.setdefault(tenant, [])
        prefix += _words(shape.cached_tokens - len(prefix))
        return " ".join(prefix[: shape.cached_tokens] + _words(shape.input_tokens - shape.cached_tokens))

    async def stream(self, sample: Sample, shape: Shape, prompt: str, sent: float) -> None:
        key = self.keys[sample.tenant, shape.model]
        body = {"model": shape.model, "prompt": prompt, "max_tokens": shape.output_tokens, "ignore_eos": True}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        headers = {"Authorization": f"Bearer {key}"}
        async with self.session.post(self.url, json=body, headers=headers, allow_redirects=False) as response:
            if response.status != 200:
                raise _Failed(Reply(response.status, await response.content.read(2**16)).error_message(key, prompt))
            async for line in response.content:
                if line.startswith(b"data:") and (data := line[5:].strip()) != b"[DONE]":
                    _take(sample, msgspec.json.decode(data, type=_Chunk), sent)
        if sample.ttft_ms is None:
            raise _Failed("The reply held no token")


def _take(sample: Sample, chunk: _Chunk, sent: float) -> None:
    if chunk.error:
        raise _Failed("The stream ended in an error")
    if chunk.choices:
        sample.ttft_ms = _ms_since(sent) if sample.ttft_ms is None else sample.ttft_ms
        # For a stream that is cut off before its usage.
        sample.output_tokens += 1
    if chunk.usage:
        sample.input_tokens, sample.output_tokens = chunk.usage.prompt_tokens, chunk.usage.completion_tokens


def _words(count: int) -> list[str]:
    return random.Random().choices(WORDS, k=max(count, 0))


def _ms_since(moment: float) -> float:
    return round((time.monotonic() - moment) * 1000, 1)
