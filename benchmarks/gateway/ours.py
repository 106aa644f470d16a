"""Our gateway with everything on: keys, all four limits, salts, and a log that is shipped and confirmed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal

from redis import Redis

from benchmarks.gateway.engine import HELD_MODEL
from benchmarks.gateway.servers import STREAMED_MODEL, WHOLE_MODEL, Server
from tenancy_gateway.feed import UsageFeed
from tenancy_gateway.snapshot import GrantConfig, Limits, Rate
from tests.gateway.rig import Rig

# Counted on every request, and never reached.
LIMITS = Limits(10**8, 10**11, 10**5, Decimal(10**6))
RATE = Rate(Decimal("0.20"), Decimal("0.02"), Decimal("0.80"))


def populate(rig: Rig, whole: Server, streamed: Server, tenants: int, keys_each: int) -> list[str]:
    """Returns the keys, in an order in which neighbours belong to different tenants."""
    upstreams = {WHOLE_MODEL: whole, STREAMED_MODEL: streamed, HELD_MODEL: streamed}
    grants = {model: GrantConfig(rig.add_pool(each.url, rates={model: RATE})) for model, each in upstreams.items()}
    added = [rig.add_tenant(grants[WHOLE_MODEL].pool, grants=grants, limits=LIMITS) for _ in range(tenants)]
    more = [rig.add_key(tenant.slug) for _ in range(keys_each - 1) for tenant in added]
    return [tenant.key for tenant in added] + more


@contextmanager
def consuming(client: Redis) -> Iterator[None]:
    stop = threading.Event()

    def consume() -> None:
        feed = UsageFeed(client, "benchmark")
        while not stop.is_set():
            feed.confirm(feed.read(block_ms=200))

    thread = threading.Thread(target=consume)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
