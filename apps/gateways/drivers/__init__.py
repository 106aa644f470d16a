from typing import Protocol

from apps.gateways.drivers.builtin import BuiltinDriver
from apps.gateways.models import Gateway
from tenancy_gateway.channel import Lease
from tenancy_gateway.snapshot import Snapshot


class Driver(Protocol):
    """How the reconciler talks to one kind of gateway. Each method may raise `Unavailable`."""

    def read(self) -> Snapshot | None:
        """What the gateway has been told to serve."""

    def apply(self, snapshot: Snapshot) -> None: ...

    def replicas(self) -> list[Lease]:
        """Who serves what."""


def driver_for(gateway: Gateway) -> Driver:
    return BuiltinDriver(gateway.name)
