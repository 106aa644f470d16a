"""Asks a server whether it works. Each function returns what is wrong, or nothing."""

import http.client
import urllib.error
import urllib.request
from collections.abc import Mapping

import psycopg
import redis

TIMEOUT_SECONDS = 3


def postgres_problem(url: str) -> str:
    try:
        psycopg.connect(url, connect_timeout=TIMEOUT_SECONDS).close()
    except psycopg.Error as error:
        return str(error).splitlines()[0]
    return ""


def redis_problem(url: str) -> str:
    try:
        with redis.Redis.from_url(url, socket_timeout=TIMEOUT_SECONDS, retry=None) as client:
            client.ping()
    except (redis.RedisError, ValueError) as error:
        return str(error)
    return ""


def vault_problem(url: str) -> str:
    meanings = {501: "not initialised", 503: "sealed"}
    return http_problem(f"{url}/v1/sys/health?standbyok=true", meanings=meanings)


def http_problem(
    url: str, *, meanings: Mapping[int, str] | None = None, headers: Mapping[str, str] | None = None
) -> str:
    """`meanings` words the statuses other than 200 that are expected; an empty one is no problem."""
    # These servers are close by, so a proxy named in the environment is not for them.
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open(urllib.request.Request(url, headers=dict(headers or {})), timeout=TIMEOUT_SECONDS).close()
    except urllib.error.HTTPError as reply:
        reply.close()
        return (meanings or {}).get(reply.code, f"answers with status {reply.code}")
    except (OSError, ValueError, http.client.HTTPException) as error:
        return f"does not answer: {getattr(error, 'reason', error)}"
    return ""
