"""Follows Redis to its new primary.

After a failover the address leads to the new one, while open connections stay with the old, which refuses every
write. So such a connection hangs up, as redis-py's own do only under Sentinel.
"""

from typing import Any, TypeVar

import redis
import redis.asyncio

Pool = TypeVar("Pool", redis.ConnectionPool, redis.asyncio.ConnectionPool)

_DEMOTED = "Redis has become a replica."


def _is_from_a_replica(error: redis.ResponseError) -> bool:
    # Before Redis 7, a script wraps the error in one of its own. A reader that was waiting gets the last of these.
    return isinstance(error, redis.ReadOnlyError) or any(
        words in str(error) for words in ("-READONLY ", "instance state changed")
    )


def following(base: Any) -> Any:
    """A connection class like this one, that hangs up on a replica."""

    class Connection(base):
        def read_response(self, *args: Any, **kwargs: Any) -> Any:
            try:
                return super().read_response(*args, **kwargs)
            except redis.ResponseError as error:
                if not _is_from_a_replica(error):
                    raise
                self.disconnect()
                raise redis.ConnectionError(_DEMOTED) from error

    return Connection


def _following_async(base: Any) -> Any:
    class Connection(base):
        async def read_response(self, *args: Any, **kwargs: Any) -> Any:
            try:
                return await super().read_response(*args, **kwargs)
            except redis.ResponseError as error:
                if not _is_from_a_replica(error):
                    raise
                await self.disconnect(nowait=True)
                raise redis.ConnectionError(_DEMOTED) from error

    return Connection


def pool(kind: type[Pool], url: str, **options: Any) -> Pool:
    made = kind.from_url(url, **options)
    # Only now, since the URL chooses between plain, TLS and socket connections.
    adapt = _following_async if kind is redis.asyncio.ConnectionPool else following
    made.connection_class = adapt(made.connection_class)
    return made
