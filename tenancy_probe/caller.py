"""Sending one probe as one tenant, and reading the counts in the reply."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import msgspec

from tenancy_probe.transport import TransportError, fetch

PROBE_SECONDS = 60

PROMPT_FIELDS: dict[str, Callable[[str], dict[str, object]]] = {
    "/v1/chat/completions": lambda prompt: {"messages": [{"role": "user", "content": prompt}]},
    "/v1/completions": lambda prompt: {"prompt": prompt},
}


class ProbeUnavailable(Exception):
    """The gateway or engine is down or busy. That says nothing about isolation: try again later."""


class _PromptDetails(msgspec.Struct):
    cached_tokens: int | None = None


class Usage(msgspec.Struct):
    prompt_tokens: int
    prompt_tokens_details: _PromptDetails | None = None

    @property
    def cached_tokens(self) -> int | None:
        return self.prompt_tokens_details.cached_tokens if self.prompt_tokens_details else None


class Completion(msgspec.Struct):
    usage: Usage


@dataclass(frozen=True)
class Answer:
    ms: float
    usage: Usage | None = None
    refusal: str | None = None


@dataclass(frozen=True)
class Caller:
    """A way in: a tenant's key at a gateway, or an engine's own. `base_url` ends in /v1."""

    name: str
    base_url: str
    api_key: str | None = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not self.base_url.startswith(("http://", "https://")) or not self.base_url.endswith("/v1"):
            raise ValueError(f"The URL for {self.name} must start with http:// or https:// and end in /v1.")

    def send(self, route: str, model: str, prompt: str, fields: Mapping[str, object]) -> Answer:
        url = self.base_url.removesuffix("/v1") + route
        body = {"model": model, "max_tokens": 1, **PROMPT_FIELDS[route](prompt), **fields}
        started = time.perf_counter()
        try:
            reply = fetch(url, api_key=self.api_key, headers=self.headers, json=body, seconds=PROBE_SECONDS)
        except TransportError as error:
            raise ProbeUnavailable(f"The request as {self.name} to {url} failed: {error}") from None
        ms = round((time.perf_counter() - started) * 1000, 2)

        if reply.status == 200:
            completion = reply.decode(Completion)
            return Answer(ms, usage=completion.usage if completion else None)
        message = reply.error_message(self.api_key, prompt)
        if reply.status >= 500 or reply.status == 429:
            raise ProbeUnavailable(f"The request as {self.name} to {url} was answered with {message}.")
        return Answer(ms, refusal=message)
