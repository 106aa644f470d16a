"""Finding out what the cache check must know about a gateway that nobody has described to us."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from tenancy_probe.caller import PROBE_SECONDS, Answer, Caller, ProbeUnavailable, Progress
from tenancy_probe.prompts import (
    BEYOND_CHANCE,
    ENDING_WORDS,
    TEMPLATE_ALLOWANCE,
    fresh_prompt,
    prompt_words,
    reaches_random_words,
    with_new_ending,
)
from tenancy_probe.transport import TransportError, fetch

TOO_LONG = (400, 413, 422)
SHORTEST_PROBE = 64
# This many hits in a row mean that every replica has the prompt; this many misses, that none keeps it.
HITS_IN_A_ROW = 8
MOST_REPLICAS = 16
TIMED_PROMPTS = 3
# A hit must take less than this share of a miss for times to tell them apart.
CLEAR_HIT = 0.8


class _ModelCard(msgspec.Struct):
    id: str
    max_model_len: int | None = None


class _ModelList(msgspec.Struct):
    data: list[_ModelCard]


@dataclass(frozen=True)
class Survey:
    caller: Caller
    model: str
    progress: Progress

    def closed_routes(self, routes: Sequence[str]) -> dict[str, str]:
        """Those that do not answer a short request, each with the gateway's own words."""
        closed = {}
        for route in routes:
            try:
                if refusal := self._send(route, fresh_prompt(BEYOND_CHANCE)).refusal:
                    closed[route] = refusal
            except ProbeUnavailable as error:
                # Gateways answer 500 when asked for a route that the model does not have.
                if error.status != 500:
                    raise
                closed[route] = "HTTP 500"
        return closed

    def context(self, route: str, block_size: int | None) -> int | None:
        """The model's context as listed, or a length that was seen to fit if a whole probe does not."""
        limit = self._listed_context()
        while (words := prompt_words(block_size, limit)) and words >= 2 * SHORTEST_PROBE:
            if self._send(route, with_new_ending(fresh_prompt(words))).status not in TOO_LONG:
                break
            limit = words // 2 + TEMPLATE_ALLOWANCE
        return limit

    def replicas_by_counts(self, route: str, words: int) -> int | None:
        """One prompt, sent over and over, misses once on each replica. None if there are no counts."""
        prompt, misses, hits_in_a_row = fresh_prompt(words), 0, 0
        while hits_in_a_row < HITS_IN_A_ROW:
            total, cached = self._send(route, with_new_ending(prompt)).counts
            if total is None or cached is None:
                return None
            if reaches_random_words(cached, total, words + ENDING_WORDS):
                hits_in_a_row += 1
            else:
                misses, hits_in_a_row = misses + 1, 0
            if misses > MOST_REPLICAS:
                return 1
        return max(misses, 1)

    def replicas_by_time(self, route: str, words: int) -> int:
        """Finds a balancer that takes replicas in turn, which could send every try astray and no repeat."""
        prompts = [fresh_prompt(words) for _ in range(TIMED_PROMPTS)]
        times = [[self._send(route, with_new_ending(each)).ms for _ in range(HITS_IN_A_ROW)] for each in prompts]
        # Noise only ever adds time.
        fastest = [min(nth) for nth in zip(*times, strict=True)]
        miss, hit = fastest[0], min(fastest)
        if hit > CLEAR_HIT * miss:
            return 1
        return next(position for position, ms in enumerate(fastest) if ms <= (miss + hit) / 2)

    def shares_replies_with(self, other: Caller, route: str) -> bool:
        """Whether `other` is handed the very reply that the caller got, as a response cache with no owner does."""
        prompt = fresh_prompt(2 * BEYOND_CHANCE)
        first = self._send(route, prompt).reply_id
        same = self._send(route, prompt, other).reply_id
        # The control, since some servers give every reply one id.
        unrelated = self._send(route, fresh_prompt(2 * BEYOND_CHANCE), other).reply_id
        return first is not None and unrelated is not None and first == same != unrelated

    def _listed_context(self) -> int | None:
        url, key = f"{self.caller.base_url}/models", self.caller.api_key
        try:
            listing = fetch(url, api_key=key, headers=self.caller.headers, seconds=PROBE_SECONDS).decode(_ModelList)
        except TransportError:
            return None
        return next((card.max_model_len for card in listing.data if card.id == self.model), None) if listing else None

    def _send(self, route: str, prompt: str, caller: Caller | None = None) -> Answer:
        answer = (caller or self.caller).send(route, self.model, prompt, {})
        self.progress()
        return answer
