"""Takes out of an engine's reply what a tenant must not see."""

import re
from typing import Any
from urllib.parse import urlsplit

import orjson

from tenancy_gateway.record import Outcome
from tenancy_gateway.refusal import Refusal, bad_request, engine_error, unavailable
from tenancy_gateway.snapshot import PoolConfig

HIDDEN = "[hidden]"
# Queue times tell how busy the neighbours are, and transfer parameters hold the addresses of engines.
_PRIVATE_FIELDS = ("cache_salt", "ec_transfer_params", "kv_transfer_params", "metrics")
# Validation errors abridge long values, so a piece of a salt can appear without the rest. They also quote the
# caller, so hiding only true pieces would confirm guesses, one digit at a time. Whatever looks like one goes.
_LIKE_A_SALT = "[0-9A-Fa-f]{8,}"
_LONGEST_MESSAGE = 2000


def drop_private_fields(document: dict[str, Any]) -> None:
    for name in _PRIVATE_FIELDS:
        document.pop(name, None)


class Scrubber:
    __slots__ = ("_engine_key", "_model", "_pool", "_salt")

    def __init__(self, salt: str, engine_key: str, pool: PoolConfig, model: str) -> None:
        self._salt = salt
        self._engine_key = engine_key
        self._pool = pool
        self._model = model

    def scrub(self, data: bytes) -> bytes:
        """For answers. Only the whole salt is looked for, so an echo confirms no guess at a part of it."""
        return data.replace(self._salt.encode(), HIDDEN.encode()) if self._salt else data

    def refusal(self, status: int, body: bytes) -> Refusal:
        """Our own error for the engine's. Its words pass only where they tell the caller what to mend."""
        if status in (400, 413, 422):
            message, param = _complaint(body)
            return bad_request("engine_refused", self._censor(message), param and self._censor(param))
        if status in (404, 405, 501):
            # The engine's own 404 lists every model that it serves.
            message = "This model's engine does not serve it on this route."
            return Refusal(404, Outcome.ENGINE_ERROR, "not_served", message)
        if status in (401, 403):
            return engine_error("engine_key_refused", "The engine refused the gateway's key. Tell an operator.")
        if status in (429, 503):
            return unavailable("engine_busy", "The engine cannot take this request now.")
        return engine_error("engine_error", "The engine failed to answer. Try again, or tell an operator.")

    def _censor(self, text: str) -> str:
        if len(text) > _LONGEST_MESSAGE:
            # Back to the end of a word, since the cut could leave a piece too short to recognise.
            text = re.sub(r"\S{0,128}$", "...", text[:_LONGEST_MESSAGE], count=1)
        if self._salt:
            text = text.replace(self._salt, HIDDEN)
        private = {*self._pool.models, *self._pool.rates} - {self._model}
        for endpoint in map(urlsplit, self._pool.endpoints):
            private |= {endpoint.netloc, endpoint.hostname or endpoint.netloc}
        patterns = [rf"(?<![\w-]){re.escape(name)}(?![\w-])" for name in sorted(private, key=len, reverse=True)]
        # An engine key may be a common word, so it is looked for in errors only.
        if self._engine_key:
            patterns.insert(0, re.escape(self._engine_key))
        # In one pass, so that hiding one thing cannot break another into pieces too short to recognise.
        return re.sub("|".join([*patterns, _LIKE_A_SALT]), HIDDEN, text)


def _complaint(body: bytes) -> tuple[str, str | None]:
    """The message and parameter, from any of vLLM's shapes of error."""
    try:
        error = orjson.loads(body)
    except orjson.JSONDecodeError:
        error = None
    if isinstance(error, dict):
        error = error.get("error") or error.get("detail") or error
    message, param = (error.get("message"), error.get("param")) if isinstance(error, dict) else (error, None)
    return (
        message if isinstance(message, str) else "The engine refused the request as invalid.",
        param if isinstance(param, str) else None,
    )
