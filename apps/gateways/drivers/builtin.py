from dataclasses import dataclass

import msgspec

from apps.common.redis import redis
from tenancy_gateway import channel
from tenancy_gateway.snapshot import Snapshot


@dataclass(frozen=True)
class BuiltinDriver:
    name: str

    def read(self) -> Snapshot | None:
        with redis() as client:
            try:
                return channel.read(client, self.name)
            except msgspec.DecodeError:
                return None

    def apply(self, snapshot: Snapshot) -> None:
        with redis() as client:
            channel.publish(client, snapshot)

    def replicas(self) -> list[channel.Lease]:
        with redis() as client:
            return channel.leases(client, self.name)
