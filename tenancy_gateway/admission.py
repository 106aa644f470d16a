"""Which endpoints may take a tenant's call: those that the portal admitted, while the process that passed still runs.

A restart closes every connection. So a replica keeps one idle connection to each endpoint, and knows of a restart
before it could connect to the new process. It also reads the engine's start time every second, which shows a
restart behind a proxy. A process that nobody has checked takes no call until this replica or another has checked it.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

import aiohttp
import msgspec
from redis import RedisError
from redis.asyncio import Redis
from yarl import URL

from tenancy_gateway import channel, routes
from tenancy_gateway.channel import EndpointReport
from tenancy_gateway.engine_check import Busy, EngineCheck, EngineClient, Leak, NoAnswer, Process, Unproven
from tenancy_gateway.record import Outcome, UsageRecord
from tenancy_gateway.refusal import Refusal, isolation_failed, unavailable
from tenancy_gateway.secret_cache import SecretCache
from tenancy_gateway.snapshot import EndpointConfig, EndpointState, PoolConfig, Snapshot
from tenancy_gateway.tokens import Tokens
from tenancy_gateway.usage_log import UsageLog
from tenancy_gateway.waits import wait_for_event

logger = logging.getLogger(__name__)

READ_EVERY_SECONDS = 1.0
LEAST_GAP_SECONDS = 0.05
CONNECT_SECONDS = 3
# An engine that is only too busy for this many readings in a row goes on serving.
MOST_MISSES = 2
# How often a replica asks Redis for the fails that others have found.
FAILS_EVERY_SECONDS = 0.2
# How long a call waits for a check, when its pool has no other endpoint.
HOLD_SECONDS = 30
LONGEST_RETRY_SECONDS = 300
# After this long another replica checks too, in case the first has died.
TURN_SECONDS = 20
PASS_KEPT_SECONDS = 24 * 3600
# Behind a balancer, reading stops after this many readings for each process found have shown no other.
READINGS_A_PROCESS = 8
MOST_PROCESSES = 32


class Admissions:
    """The endpoints of one gateway replica."""

    def __init__(
        self, redis: Redis, gateway: str, secrets: SecretCache, log: UsageLog, on_change: Callable[[], None]
    ) -> None:
        self.redis: Any = redis
        self.gateway, self.names, self.secrets, self.log = gateway, channel.Names(gateway), secrets, log
        self.on_change = on_change
        # By endpoint id, a `Fail` as Redis holds it. Only a new id from the portal brings an endpoint back.
        self.fails: dict[str, bytes] = {}
        self._monitors: dict[str, Monitor] = {}
        self._pools: dict[str, PoolConfig] = {}
        self._unwatched: set[str] = set()
        self._has_news = asyncio.Event()

    def follow(self, snapshot: Snapshot) -> None:
        monitors = {}
        for name, pool in snapshot.pools.items():
            for url, config in pool.admissions.items():
                monitor = self._monitors.get(url)
                if monitor is None or (monitor.pool_name, monitor.config.id) != (name, config.id):
                    monitor = Monitor(self, url, name, pool, config)
                monitor.pool, monitor.config = pool, config
                monitors[url] = monitor
        self._monitors, self._pools = monitors, snapshot.pools
        self._unwatched = {url for pool in snapshot.pools.values() for url in pool.endpoints} - monitors.keys()
        self._has_news.set()

    def may_serve(self, url: str) -> bool:
        monitor = self._monitors.get(url)
        return monitor.state is EndpointState.SERVING if monitor else url in self._unwatched

    async def serving(self, pool: str) -> list[str]:
        """Its endpoints that may take a call. With none, it waits for a fresh reading and for a check in progress."""
        asked_at = 0.0
        while True:
            urls = self._pools[pool].endpoints if pool in self._pools else ()
            if found := [url for url in urls if self.may_serve(url)]:
                return found
            monitors = [self._monitors[url] for url in urls]
            if not asked_at:
                asked_at = time.monotonic()
                for monitor in monitors:
                    monitor.wake.set()
            if time.monotonic() > asked_at + HOLD_SECONDS or not any(each.may_open(asked_at) for each in monitors):
                raise _refusal({monitor.state for monitor in monitors})
            await asyncio.sleep(LEAST_GAP_SECONDS)

    def suspect(self, url: str) -> None:
        """A call to it has failed."""
        if monitor := self._monitors.get(url):
            monitor.wake.set()

    def reports(self, in_use: set[str]) -> dict[str, EndpointReport]:
        return {each.config.id: each.report(in_use=url in in_use) for url, each in self._monitors.items()}

    async def run(self) -> None:
        tasks: dict[Monitor, asyncio.Task[None]] = {}
        # A connection for each request, so that a balancer of connections shows all its replicas.
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        async with session, asyncio.TaskGroup() as group:
            while True:
                await self._has_news.wait()
                self._has_news.clear()
                for monitor in tasks.keys() - self._monitors.values():
                    tasks.pop(monitor).cancel()
                for monitor in self._monitors.values() - tasks.keys():
                    tasks[monitor] = group.create_task(monitor.run(session))

    async def share_fails(self) -> None:
        """Through Redis and not through a snapshot, which needs the portal and may wait for its lock."""
        while True:
            await asyncio.sleep(FAILS_EVERY_SECONDS)
            ids = {monitor.config.id for monitor in self._monitors.values()}
            self.fails = {each: fail for each, fail in self.fails.items() if each in ids}
            with suppress(RedisError):
                stored = await self.redis.hgetall(self.names.fails) if ids else {}
                theirs = {each.decode(): fail for each, fail in stored.items()}
                ours, self.fails = self.fails, theirs | self.fails
                for each in ours.keys() - theirs:
                    await self.redis.hsetnx(self.names.fails, each, ours[each])


def _refusal(states: set[EndpointState]) -> Refusal:
    if EndpointState.FAILED in states:
        return isolation_failed("An engine of this model's pool failed an isolation check, and no other is in service.")
    if EndpointState.WAITING in states:
        return unavailable("engine_unchecked", "No engine of this model's pool has passed its isolation check yet.")
    return unavailable("engine_unavailable", "No engine of this model's pool is answering.")


class _IdleConnection(asyncio.Protocol):
    def __init__(self, on_close: Callable[[], None]) -> None:
        self.is_open = True
        self._on_close = on_close

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.is_open:
            self.is_open = False
            self._on_close()

    def close(self) -> None:
        self.is_open = False
        self._transport.close()


class Monitor:
    """Follows one endpoint."""

    def __init__(self, owner: Admissions, url: str, pool_name: str, pool: PoolConfig, config: EndpointConfig) -> None:
        self._owner, self.url, self.pool_name, self.pool, self.config = owner, url, pool_name, pool, config
        self.wake = asyncio.Event()
        # Opened before the latest reading. While it is open, that reading holds.
        self._connection: _IdleConnection | None = None
        self._read_at = 0.0
        self._no_answer = ""
        # By name, those that answer at this address. Behind a balancer there are several.
        self._processes: dict[str, Process] = {}
        # Tells apart the lives of an engine that gives no start time. It changes at each break in the connection.
        self._life = ""
        self._passed: set[str] = set()
        self._was_swapped, self._misses = False, 0
        self._doubt = ""
        self._retry_at, self._retry_seconds = 0.0, 1.0
        self._checking: asyncio.Task[None] | None = None

    @property
    def state(self) -> EndpointState:
        config = self.config
        if config.id in self._owner.fails:
            return EndpointState.FAILED
        if config.state is not EndpointState.SERVING:
            return config.state
        if self._no_answer:
            return EndpointState.DOWN
        is_same = self._connection is not None and self._connection.is_open
        return EndpointState.SERVING if is_same and not self._unchecked() else EndpointState.WAITING

    def may_open(self, asked_at: float) -> bool:
        if self.config.state is not EndpointState.SERVING or self.state is EndpointState.FAILED:
            return False
        return self._read_at < asked_at or not (self._no_answer or self._doubt)

    def report(self, *, in_use: bool) -> EndpointReport:
        return EndpointReport(
            processes=tuple(sorted(self._processes)),
            unchecked=bool(self._unchecked()),
            was_swapped=self._was_swapped,
            no_answer=self._no_answer,
            doubt=self._doubt,
            in_use=in_use,
        )

    async def run(self, session: aiohttp.ClientSession) -> None:
        engine = EngineClient(session, self.url, self._engine_key)
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    self.wake.clear()
                    before = self.report(in_use=False)
                    await self._read(engine)
                    if self._needs_check():
                        self._checking = group.create_task(self._check(engine))
                    if self.report(in_use=False) != before:
                        self._owner.on_change()
                    await asyncio.sleep(LEAST_GAP_SECONDS)
                    await wait_for_event(self.wake, READ_EVERY_SECONDS)
        finally:
            self._hold(None)

    def _unchecked(self) -> list[str]:
        return [name for name in self._processes if name not in self._passed and name not in self.config.processes]

    def _engine_key(self) -> str:
        secret = self._owner.secrets.engine_keys.held.get(self.pool_name)
        return secret.value if secret else ""

    def _hold(self, connection: _IdleConnection | None) -> None:
        if self._connection:
            self._connection.close()
        self._connection = connection

    async def _read(self, engine: EngineClient) -> None:
        began, connection = time.monotonic(), None
        try:
            connection = await self._connect()
            # Asked once the new connection stands, so that no moment is covered by neither.
            life = self._life if self._connection and self._connection.is_open else secrets.token_hex(8)
            first = await engine.process(whole=False)
            if _name(first, life) not in self._processes:
                await self._meet(engine, first, life)
            self._life, self._no_answer, self._misses = life, "", 0
            # A fresh one each time, which no proxy will find idle for long enough to close.
            self._hold(connection)
        except NoAnswer as error:
            self._misses += 1
            is_unbroken = connection and self._connection and self._connection.is_open
            if isinstance(error, Busy) and is_unbroken and self._misses <= MOST_MISSES:
                self._hold(connection)
            else:
                if not self._no_answer:
                    logger.warning("The engine at %s is down. %s", URL(self.url).host_port_subcomponent, error)
                self._no_answer = str(error)
                self._hold(None)
        finally:
            if connection and connection is not self._connection:
                connection.close()
        self._read_at = began

    async def _connect(self) -> _IdleConnection:
        url, connection = URL(self.url), _IdleConnection(self.wake.set)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await asyncio.get_running_loop().create_connection(lambda: connection, url.host or "", url.port or 0)
        except OSError:
            raise NoAnswer("No connection could be made to it.") from None
        return connection

    async def _meet(self, engine: EngineClient, first: Process, life: str) -> None:
        """Finds every process behind the address, since a check speaks only for those that it can reach."""
        if self._checking:
            self._checking.cancel()
        self._was_swapped = self.state is EndpointState.SERVING or (self._was_swapped and bool(self._unchecked()))
        self._processes = found = {_name(first, life): first}
        self._doubt, self._retry_at, self._retry_seconds = "", 0.0, 1.0
        self._hold(None)
        readings = 0
        while readings < READINGS_A_PROCESS * len(found) and len(found) < MOST_PROCESSES:
            process = await engine.process()
            readings = readings + 1 if _name(process, life) in found else 0
            found[_name(process, life)] = process
        self._passed &= found.keys()

    def _needs_check(self) -> bool:
        if self.state is not EndpointState.WAITING or self.config.state is not EndpointState.SERVING:
            return False
        has_key = not self.pool.engine_key_version or bool(self._engine_key())
        is_idle = self._checking is None or self._checking.done()
        return bool(self._unchecked()) and has_key and is_idle and time.monotonic() >= self._retry_at

    async def _check(self, engine: EngineClient) -> None:
        redis, processes = self._owner.redis, dict(self._processes)
        passes = f"{self._owner.names.passes}:{self.config.id}"
        turn = f"{passes}:{'-'.join(sorted(processes))}"
        # One replica checks for all. With Redis away, each does it for itself.
        with suppress(RedisError):
            while self.state is EndpointState.WAITING and self._unchecked():
                self._passed |= {name.decode() for name in await redis.smembers(passes)}
                if self._unchecked() and await redis.set(turn, 1, nx=True, ex=TURN_SECONDS):
                    break
                await asyncio.sleep(LEAST_GAP_SECONDS)
        if self._unchecked() and self.config.id not in self._owner.fails:
            if has_passed := await self._passes(engine, list(processes.values())):
                self._passed |= processes.keys()
            with suppress(RedisError):
                if has_passed:
                    await redis.pipeline().sadd(passes, *processes).expire(passes, PASS_KEPT_SECONDS).execute()
                await redis.delete(turn)
        if not self._unchecked():
            self._doubt = ""
        self._owner.on_change()

    async def _passes(self, engine: EngineClient, processes: list[Process]) -> bool:
        where = URL(self.url).host_port_subcomponent
        paths = [path for path in routes.SALTED_FROM if routes.is_open(self.pool, path)]
        try:
            if self.pool.shared and (old := [each.version for each in processes if routes.is_too_old(each.version)]):
                raise Leak(f"It is vLLM {old[0]}, and a shared pool needs {routes.SHARED_POOL_FLOOR} or later.")
            await EngineCheck(engine, self.config, processes, self._log).run(paths)
        except Leak as leak:
            logger.error("The engine at %s failed its check, and is out of service. %s", where, leak)
            # If the portal names no process, nothing says that this one is new.
            was_serving = self._was_swapped or not self.config.processes
            self._owner.fails[self.config.id] = msgspec.json.encode(channel.Fail(str(leak), was_serving))
            return False
        except (NoAnswer, Unproven) as doubt:
            if isinstance(doubt, Unproven) and {each.settings for each in processes} == {self.config.accepted}:
                return True
            logger.warning("The engine at %s waits for a conclusive check. %s", where, doubt)
            self._doubt, self._retry_at = str(doubt), time.monotonic() + self._retry_seconds
            self._retry_seconds = min(2 * self._retry_seconds, LONGEST_RETRY_SECONDS)
            return False
        return True

    def _log(self, model: str, path: str, used: Tokens) -> None:
        """So that the logs account for all of the engine's work."""
        where = {"gateway": self._owner.gateway, "route": path, "model": model[:200], "pool": self.pool_name}
        facts: dict[str, Any] = where | {"endpoint": self.url, "input_tokens": used.input, "probe": True}
        self._owner.log.append(
            UsageRecord(id=uuid4(), time=datetime.now(UTC), status=200, outcome=Outcome.OK, duration_ms=0, **facts)
        )


def _name(process: Process, life: str) -> str:
    return process.name if process.started else f"{process.name}-{life}"
