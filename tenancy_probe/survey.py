"""Finding out what the cache check must know about a gateway that nobody has described to us."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from tenancy_probe.caller import PROBE_SECONDS, Answer, Caller, ProbeUnavailable, Progress
from tenancy_probe.prompts import BEYOND_CHANCE, fresh_prompt
from tenancy_probe.transport import TransportError, fetch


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

    def shares_replies_with(self, other: Caller, route: str) -> bool:
        """Whether `other` is handed the very reply that the caller got, as a response cache with no owner does."""
        prompt = fresh_prompt(2 * BEYOND_CHANCE)
        first = self._send(route, prompt).reply_id
        same = self._send(route, prompt, other).reply_id
        # The control, since some servers give every reply one id.
        unrelated = self._send(route, fresh_prompt(2 * BEYOND_CHANCE), other).reply_id
        return first is not None and unrelated is not None and first == same != unrelated

    def listed_context(self) -> int | None:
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
