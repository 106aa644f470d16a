"""Moves usage from the gateways' stream into the database. Any number of these may run."""

import logging
from threading import Event

from django.db import Error, connection

from apps.common.errors import Unavailable
from apps.common.redis import redis
from apps.forwarding.services import keep_for_forwarding
from apps.usage.services import ingest_lines
from tenancy_gateway.feed import UsageFeed

logger = logging.getLogger(__name__)

# Also how long a request to stop may go unnoticed.
WAIT_MS = 500
RETRY_SECONDS = 1.0


def consume_once(name: str, wait_ms: int = WAIT_MS) -> None:
    with redis() as client:
        feed = UsageFeed(client, name)
        if batches := feed.read(wait_ms):
            lines = [line for batch in batches for line in batch.lines]
            ingest_lines(lines)
            keep_for_forwarding(lines)
            # Only after the commit, because a gateway deletes what is confirmed.
            feed.confirm(batches)


def consume(name: str, stop: Event) -> None:
    failing = False
    while not stop.is_set():
        try:
            consume_once(name)
        except (Unavailable, Error) as error:
            if not failing:
                logger.warning("Usage waits at the gateways until it can be stored: %s", error)
            failing = True
            # Django opens a new one when it is next needed.
            connection.close()
            stop.wait(RETRY_SECONDS)
        else:
            if failing:
                logger.info("Usage is being stored again.")
            failing = False
