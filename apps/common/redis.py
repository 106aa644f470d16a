from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from django.conf import settings
from redis import Redis, RedisError

from apps.common.errors import Unavailable


@cache
def _client(url: str) -> Redis:
    return Redis.from_url(url, socket_timeout=5, socket_connect_timeout=2)


@contextmanager
def redis() -> Iterator[Redis]:
    try:
        yield _client(settings.REDIS_URL)
    except RedisError as error:
        raise Unavailable(f"Redis is not answering ({type(error).__name__}). Check that it runs.") from error
