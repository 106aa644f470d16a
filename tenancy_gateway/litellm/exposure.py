"""Finds shared pools that would answer LiteLLM's own deployments, as they would call without the plug-in."""

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import aiohttp

from tenancy_gateway import routes
from tenancy_gateway.litellm import addresses
from tenancy_gateway.replica import Replica
from tenancy_gateway.snapshot import Snapshot

LOOK_SECONDS = 1
# Each try leaves a 401 in the engine's log.
RETRY_SECONDS = 60
REPLY_SECONDS = 5


@dataclass(frozen=True)
class Deployment:
    name: str
    address: object
    api_key: str = field(repr=False)


class Exposure:
    def __init__(self, replica: Replica, deployments: Callable[[], list[Deployment]]) -> None:
        self._replica = replica
        self._deployments = deployments
        # Endpoint to what the operator should do.
        self.found: dict[str, str] = {}
        # Whether every engine that there was to try gave an answer.
        self.has_tried = False

    @property
    def problem(self) -> str:
        return next(iter(self.found.values()), "")

    async def run(self) -> None:
        tried, due = None, 0.0
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(REPLY_SECONDS)) as session:
            while True:
                if snapshot := self._replica.follower.last():
                    tries = list(self._tries(snapshot))
                    if self.found or (snapshot.version, tries) != tried or time.monotonic() > due:
                        answers = await asyncio.gather(*(_answers(session, url, each) for _, url, each in tries))
                        self.found = {
                            url: f"The pool {pool} takes the API key of LiteLLM's deployment {each.name}, so it "
                            "is closed to tenants. Give its engines a key that only Vault holds, and no other"
                            for (pool, url, each), answered in zip(tries, answers, strict=True)
                            if answered or (answered is None and url in self.found)
                        }
                        self.has_tried = None not in answers and not self._replica.secrets.problem
                        tried, due = (snapshot.version, tries), time.monotonic() + RETRY_SECONDS
                await asyncio.sleep(LOOK_SECONDS)

    def _tries(self, snapshot: Snapshot) -> Iterator[tuple[str, str, Deployment]]:
        """An engine is sent no key but its own, and those that LiteLLM would send it anyway."""
        keys = self._replica.secrets.engine_keys.held
        for each in self._deployments():
            addressed = addresses.pool_at(snapshot, each.address)
            for name, secret in keys.items():
                pool = snapshot.pools.get(name)
                if pool and pool.shared and (name == addressed or each.api_key == secret.value):
                    yield from ((name, url, each) for url in pool.admissions)


async def _answers(session: aiohttp.ClientSession, endpoint: str, deployment: Deployment) -> bool | None:
    """None if the engine cannot be reached."""
    url = endpoint.rstrip("/").removesuffix("/v1") + routes.MODELS
    headers = {"Authorization": f"Bearer {deployment.api_key}"}
    try:
        async with session.get(url, headers=headers, allow_redirects=False) as reply:
            return reply.status == 200
    except (aiohttp.ClientError, TimeoutError, ValueError):
        return None
