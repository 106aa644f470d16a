from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Protocol

from apps.gateways.drivers.builtin import BuiltinDriver
from apps.gateways.drivers.litellm.driver import LiteLLMDriver
from apps.gateways.models import BUILTIN
from apps.tenants.models import Tenant
from tenancy_gateway.channel import Fail, Lease
from tenancy_gateway.snapshot import Snapshot


class Driver(Protocol):
    """How the reconciler talks to one kind of gateway. Each method may raise `Unavailable`."""

    def read(self) -> Snapshot | None:
        """What the gateway has been told to serve."""

    def published_version(self) -> int:
        """It takes no config below this version."""

    def apply(self, snapshot: Snapshot) -> None: ...

    def replicas(self) -> list[Lease]:
        """Who serves what."""

    def fails(self) -> dict[str, Fail]:
        """By endpoint id, why it failed a check."""

    def fail(self, endpoint_id: str, fail: Fail) -> None:
        """Every replica takes the endpoint out of service, without waiting for a snapshot."""

    def forget_fails(self, endpoint_ids: Collection[str]) -> None: ...

    def settle(self, tenants: Sequence[Tenant] | None) -> None:
        """Brings what the gateway keeps beside the snapshot into line, for these tenants or for all."""

    def admitting(self, probe_keys: Sequence[str], model: str, lifetime: timedelta) -> AbstractContextManager[None]:
        """Within it, the gateway authenticates these keys, once they are in its snapshot too."""


def driver_for(name: str) -> Driver:
    return BuiltinDriver(name) if name == BUILTIN else LiteLLMDriver(name)
