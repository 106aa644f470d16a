"""What every route shares: admission, the cache, the delays and the counters."""

import asyncio
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from aiohttp import web

from tenancy_probe.engine.bodies import Body
from tenancy_probe.engine.errors import Refusal, bad_parameter
from tenancy_probe.engine.options import Options
from tenancy_probe.engine.prefix_cache import CacheUse, PrefixCache


@dataclass
class Run:
    """One admitted prompt and the output that it will get."""

    options: Options
    counters: Counter[str]
    model: str
    prompt_tokens: int
    cache: CacheUse  # As it is reported.
    prefill_seconds: float
    pieces: list[str]
    truncated: bool
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    created: int = field(default_factory=lambda: int(time.time()))
    output_tokens: int = 0

    @property
    def reports_cache(self) -> bool:
        return self.options.token_details and (self.options.counts_misses or self.cache.cached > 0)

    async def generate(self) -> AsyncIterator[str]:
        with self._running():
            await asyncio.sleep(self.prefill_seconds)
            for piece in self.pieces:
                if self.output_tokens:
                    await asyncio.sleep(self.options.seconds_per_output_token)
                self.output_tokens += 1
                self.counters["generation_tokens_total"] += 1
                yield piece

    async def complete(self) -> str:
        return "".join([piece async for piece in self.generate()])

    @contextmanager
    def _running(self) -> Iterator[None]:
        self.counters["num_requests_running"] += 1
        self.counters["held_tokens"] += self.prompt_tokens
        try:
            yield
        finally:
            self.counters["num_requests_running"] -= 1
            self.counters["held_tokens"] -= self.prompt_tokens


class Engine:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.cache = PrefixCache(options.block_size, options.cache_blocks)
        self.counters: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.started = time.time()

    @property
    def kv_use(self) -> float:
        """As in vLLM, only running requests count: blocks that are merely cached are free to be taken."""
        held = sum(counters["held_tokens"] for counters in self.counters.values())
        return min(held / max(self.options.block_size * self.options.cache_blocks, 1), 1.0)

    def model_for(self, body: Body) -> str:
        if not body.model:
            return self.options.models[0]
        if body.model not in self.options.models:
            aliases = ", ".join(self.options.models)
            message = f"The model `{body.model}` does not exist. Valid aliases: {aliases}."
            raise Refusal(message, param="model", kind="NotFoundError", status=404)
        return body.model

    def admit(self, route: str, body: Body, prompt: list[int], answer: list[str], max_tokens: int | None) -> Run:
        model = self.model_for(body)
        room = self.options.max_model_len - len(prompt)
        self._check_length(len(prompt), 1 if max_tokens is None else max_tokens)

        counters = self.counters[model]
        counters["prompt_tokens_total"] += len(prompt)
        use = CacheUse(cached=0, created=0)
        if self.options.prefix_caching:
            salt = body.cache_salt if self.options.honours_salt(route) else None
            use = self.cache.use(prompt, model=model, salt=salt)
            counters["prefix_cache_queries_total"] += len(prompt)
            counters["prefix_cache_hits_total"] += use.cached

        prefill = (len(prompt) - use.cached) * self.options.seconds_per_prompt_token
        if self.options.report_all_cached:
            use = CacheUse(cached=len(prompt), created=0)
        limit = room if max_tokens is None else max_tokens
        return Run(self.options, counters, model, len(prompt), use, prefill, answer[:limit], len(answer) >= limit)

    def _check_length(self, prompt_tokens: int, output_tokens: int) -> None:
        if prompt_tokens == 0:
            raise bad_parameter("prompt", "The prompt cannot be empty.")
        if prompt_tokens + output_tokens > self.options.max_model_len:
            raise bad_parameter(
                "input_tokens",
                f"This model's maximum context length is {self.options.max_model_len} tokens. However, your "
                f"prompt contains {prompt_tokens} input tokens and you requested {output_tokens} output "
                "tokens. Please reduce the length of the input prompt.",
            )


ENGINE = web.AppKey("engine", Engine)
