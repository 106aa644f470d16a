"""Runs exchange.lua, and says what goes in and comes out."""

import asyncio
import hashlib
import math
import time
from importlib.resources import files

import msgspec
from msgspec import Struct
from redis.asyncio import ConnectionPool
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import NoScriptError

from tenancy_gateway import redis_failover, spend
from tenancy_gateway.limits.meter import Exceeded, Report

TIMEOUT_SECONDS = 1.0

_SOURCE = files("tenancy_gateway.limits").joinpath("exchange.lua").read_bytes()
_DIGEST = hashlib.sha1(_SOURCE, usedforsecurity=False).hexdigest()


class Ask(Struct, omit_defaults=True):
    subjects: list[str]
    tokens: int
    # The most that it can cost. A float, as Lua has it, which no size of request can overflow.
    reserve: float
    # Only asks whether there is room, and takes none.
    trial: bool = False


class Batch(Struct):
    replica: str
    subjects: dict[str, Report]
    asks: list[Ask]
    keep_spend: int = spend.KEEP_SECONDS


class Reply(Struct):
    second: int
    # Requests, tokens, spend and other replicas' reservations, by subject. Lua writes a large number with an exponent.
    counts: dict[str, tuple[float, float, float, float]]
    # One for each ask. None admits it.
    verdicts: list[Exceeded | None] = []


class Script:
    """Keeps a connection to itself, since taking one from the pool costs as much as the call."""

    def __init__(self, redis_url: str) -> None:
        self._connection = redis_failover.pool(ConnectionPool, redis_url, socket_timeout=None).make_connection()
        self._deadline = math.inf
        self._encoder = msgspec.json.Encoder()
        self._decoder = msgspec.json.Decoder(Reply)

    async def run(self, batch: Batch) -> Reply:
        """Raises RedisError or TimeoutError. It never retries, because the first try may have counted."""
        payload = self._encoder.encode(batch)
        await self._connect()
        self._deadline = time.monotonic() + TIMEOUT_SECONDS
        try:
            await self._connection.send_command("EVALSHA", _DIGEST, 0, payload)
            reply = await self._connection.read_response()
        except NoScriptError:
            await self._connection.send_command("EVAL", _SOURCE, 0, payload)
            reply = await self._connection.read_response()
        finally:
            self._deadline = math.inf
        return self._decoder.decode(reply)

    async def watch(self) -> None:
        """Fails a call that is overdue, by hanging up. A timer for each call would cost every request 8 us."""
        while True:
            await asyncio.sleep(TIMEOUT_SECONDS / 10)
            if time.monotonic() > self._deadline:
                await self.close()

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)

    async def _connect(self) -> None:
        """A connection that was closed while idle is no outage, so it is replaced before anything is sent."""
        # LiteLLM's environment may have a redis-py from before 8, where it had the longer name.
        can_read = getattr(self._connection, "can_read", None) or self._connection.can_read_destructive
        try:
            if self._connection.is_connected and not await can_read():
                return
        except RedisConnectionError:
            pass
        await self.close()
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await self._connection.connect()
        except TimeoutError:
            await self.close()
            raise
