"""The salts and engine keys that a replica holds. They live in this memory and go nowhere else.

No request waits for Vault: secrets are fetched when a snapshot names them, and the old version serves until
the new one is here.
"""

import asyncio
import logging
import re
from collections.abc import Callable

from tenancy_gateway import vault_paths
from tenancy_gateway.snapshot import Snapshot
from tenancy_gateway.vault import SecretProblem, Vault, VaultProblem
from tenancy_gateway.waits import wait_for_event

logger = logging.getLogger(__name__)

RETRY_SECONDS = 1.0


class Secret:
    """A plain class, so that no repr or traceback prints the value."""

    __slots__ = ("value", "version")

    def __init__(self, version: int, value: str) -> None:
        self.version = version
        self.value = value


class Shelf:
    """The secrets of one kind, by name."""

    def __init__(self, path: Callable[[str], str], field: str, shape: str) -> None:
        self.path = path
        self.field = field
        self.shape = re.compile(shape)
        self.wanted: dict[str, int] = {}
        self.held: dict[str, Secret] = {}

    def want(self, versions: dict[str, int], *, keep_old: bool = True) -> None:
        self.wanted = versions
        self.held = {
            name: secret
            for name, secret in self.held.items()
            if name in versions and (keep_old or secret.version == versions[name])
        }

    def versions(self) -> dict[str, int]:
        return {name: secret.version for name, secret in self.held.items()}

    def missing(self) -> list[str]:
        """Those with nothing to fall back on come first."""
        held = self.versions()
        names = [name for name, version in self.wanted.items() if held.get(name) != version]
        return sorted(names, key=held.__contains__)


class SecretCache:
    def __init__(self, vault: Vault, on_change: Callable[[], None]) -> None:
        self._vault = vault
        self._on_change = on_change
        self._wake = asyncio.Event()
        self._has_snapshot = False
        # vLLM takes up to 128 characters. One that JSON would escape could not be scrubbed from replies.
        self.salts = Shelf(vault_paths.salt_path, vault_paths.SALT_FIELD, r"[A-Za-z0-9_=+.-]{1,128}")
        self.engine_keys = Shelf(vault_paths.engine_key_path, vault_paths.ENGINE_KEY_FIELD, r"[ -~]+")
        self.problem = ""
        # It has tried, well or not, to fetch all that its first snapshot names.
        self.warmed_up = False
        # False while Vault keeps it from what it should have had at its start, or after a lapse. Lacking only a
        # newcomer's salt does not count: that is true of all replicas at once, and they serve everyone else.
        self.is_stocked = False

    @property
    def vault_role(self) -> str:
        return self._vault.role

    def want(self, snapshot: Snapshot, *, keep_old_salts: bool) -> None:
        scopes: dict[str, int] = {}
        for salt in (snapshot.unadopted_salt, *(tenant.salt for tenant in snapshot.tenants.values())):
            if salt:
                scopes[salt.scope] = max(salt.version, scopes.get(salt.scope, 0))
        self.salts.want(scopes, keep_old=keep_old_salts)
        self.engine_keys.want(
            {name: pool.engine_key_version for name, pool in snapshot.pools.items() if pool.engine_key_version}
        )
        if not keep_old_salts and self.salts.missing():
            self.is_stocked = False
        self._has_snapshot = True
        self._wake.set()

    def equal_salts(self, snapshot: Snapshot) -> list[list[str]]:
        """Compared here, so that a check can tell that all differ without a salt, or a digest of one, leaving."""
        holders: dict[str, list[str]] = {}
        for name, tenant in snapshot.tenants.items():
            if tenant.salt and (secret := self.salts.held.get(tenant.salt.scope)):
                holders.setdefault(secret.value, []).append(name)
        return [names for names in holders.values() if len(names) > 1]

    async def run(self) -> None:
        while True:
            self._wake.clear()
            had_snapshot, role = self._has_snapshot, self.vault_role
            problem = await self._refresh()
            self.warmed_up = had_snapshot
            if problem and problem != self.problem:
                logger.warning("%s.", problem)
            if (problem, self.vault_role) != (self.problem, role):
                self.problem = problem
                self._on_change()
            await wait_for_event(self._wake, RETRY_SECONDS)

    async def _refresh(self) -> str:
        """Fetches what is missing, and returns the first problem that it met."""
        problems, wanted = [], self.salts.wanted
        try:
            await asyncio.to_thread(self._vault.follow_credential)
        except VaultProblem as problem:
            problems.append(str(problem))
        for shelf in (self.engine_keys, self.salts):
            for name in shelf.missing():
                try:
                    await self._fetch(shelf, name)
                except SecretProblem as problem:
                    problems.append(str(problem))
                except VaultProblem as problem:
                    self.is_stocked = self.is_stocked and bool(self.salts.held)
                    return str(problem)
        if self._has_snapshot and (self.salts.wanted is wanted or not self.salts.missing()):
            self.is_stocked = True
        return problems[0] if problems else ""

    async def _fetch(self, shelf: Shelf, name: str) -> None:
        # A new snapshot can arrive at any await, and with it a new `wanted`.
        if (version := shelf.wanted.get(name)) is None:
            return
        value = await asyncio.to_thread(self._vault.read, shelf.path(name), version, shelf.field)
        if not shelf.shape.fullmatch(value):
            raise SecretProblem(f"Version {version} of {shelf.path(name)} is not a usable {shelf.field}")
        if name in shelf.wanted:
            shelf.held[name] = Secret(version, value)
            self._on_change()
