"""Sends a request to one of its pool's endpoints, and to no other pool's."""

import hashlib
import logging
import time
from collections.abc import Sequence
from functools import lru_cache

import aiohttp
from yarl import URL

from tenancy_gateway.admission import Admissions
from tenancy_gateway.call import Call
from tenancy_gateway.refusal import Refusal, unavailable

logger = logging.getLogger(__name__)

CONNECT_SECONDS = 3
# vLLM closes an idle connection after 5 s. Closing first avoids sending a request into that.
IDLE_SECONDS = 4
# An endpoint that failed goes to the back of every order for this long.
AVOID_SECONDS = 5
_TRY_ANOTHER = (502, 503, 504)
_NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


class Unanswered(Refusal):
    """An engine may have read the request, and none answered it."""


def preferred_order(endpoints: Sequence[str], affinity: str) -> list[str]:
    """Rendezvous hashing: replicas agree, and losing an endpoint moves only the caches that were on it."""
    return sorted(endpoints, key=lambda endpoint: hashlib.sha256(f"{affinity} {endpoint}".encode()).digest())


class Engines:
    def __init__(self, admissions: Admissions) -> None:
        self._admissions = admissions
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
            # No limit on the answer: a long one takes minutes, and the caller ends it by leaving.
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS),
            # A jar would carry one tenant's cookies into another's requests.
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Accept-Encoding": "identity"},
        )
        self._avoid_until: dict[str, float] = {}

    async def send(
        self, call: Call, endpoints: Sequence[str], affinity: str, headers: dict[str, str], body: bytes
    ) -> aiohttp.ClientResponse:
        """Fails over until an engine starts to answer. The caller must release the response."""
        if len(endpoints) > 1:
            now = time.monotonic()
            endpoints = preferred_order(endpoints, affinity)
            endpoints.sort(key=lambda endpoint: self._avoid_until.get(endpoint, 0) > now)
        was_sent = False
        for endpoint in endpoints:
            # Asked again at the last moment, since an earlier try may have taken seconds.
            if not call.caller.key.probe and not self._admissions.may_serve(endpoint):
                continue
            call.endpoint = endpoint
            try:
                response = await self._session.post(
                    _url(endpoint, call.route), data=body, headers=headers, allow_redirects=False
                )
            except aiohttp.ClientError as error:
                was_sent |= not isinstance(error, _NOT_CONNECTED)
                self._avoid(endpoint, type(error).__name__)
                continue
            if response.status not in _TRY_ANOTHER:
                return response
            was_sent = True
            response.release()
            self._avoid(endpoint, f"status {response.status}")
        if not was_sent:
            call.endpoint = ""
        refusal = unavailable("engine_unavailable", "No engine of this model's pool is answering.")
        raise Unanswered.like(refusal) if was_sent else refusal

    async def close(self) -> None:
        await self._session.close()

    def _avoid(self, endpoint: str, reason: str) -> None:
        self._admissions.suspect(endpoint)
        now = time.monotonic()
        if self._avoid_until.get(endpoint, 0) <= now:
            logger.warning("The engine at %s failed (%s).", URL(endpoint).host_port_subcomponent, reason)
            self._avoid_until[endpoint] = now + AVOID_SECONDS


@lru_cache(maxsize=4096)
def _url(endpoint: str, path: str) -> URL:
    return URL(endpoint.rstrip("/").removesuffix("/v1") + path)
