from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import cast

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

    def fails(self) -> dict[str, channel.Fail]:
        with redis() as client:
            stored = cast(dict[bytes, bytes], client.hgetall(channel.Names(self.name).fails))
        return {each.decode(): msgspec.json.decode(fail, type=channel.Fail) for each, fail in stored.items()}

    def fail(self, endpoint_id: str, fail: channel.Fail) -> None:
        with redis() as client:
            client.hsetnx(channel.Names(self.name).fails, endpoint_id, msgspec.json.encode(fail))

    def forget_fails(self, endpoint_ids: Collection[str]) -> None:
        if endpoint_ids:
            with redis() as client:
                client.hdel(channel.Names(self.name).fails, *endpoint_ids)

    def settle(self, tenants: Sequence[Tenant] | None) -> None:
        """The snapshot is all that it has."""

    def admitting(self, probe_keys: Sequence[str], model: str, lifetime: timedelta) -> AbstractContextManager[None]:
        return nullcontext()
