from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import timedelta

import msgspec

from apps.common.redis import redis
from apps.tenants.models import Tenant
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

    def published_version(self) -> int:
        with redis() as client:
            return channel.published_version(client, self.name)

    def apply(self, snapshot: Snapshot) -> None:
        with redis() as client:
            channel.publish(client, snapshot)

    def replicas(self) -> list[channel.Lease]:
        with redis() as client:
            return channel.leases(client, self.name)

    def settle(self, tenants: Sequence[Tenant] | None) -> None:
        """The snapshot is all that it has."""

    def admitting(self, probe_keys: Sequence[str], model: str, lifetime: timedelta) -> AbstractContextManager[None]:
        return nullcontext()
