"""Is any gateway's log behind or silent, and by how much?"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import StrEnum, auto
from typing import Any

from django.db.models import Max
from django.utils import timezone
from django.utils.timesince import timesince

from apps.catalog.models import Pool
from apps.common.errors import Unavailable
from apps.common.redis import redis
from apps.gateways.selectors import gateways_in_use
from apps.monitoring.models import Sample
from apps.tenants.models import Grant
from apps.usage import clock
from apps.usage import selectors as usage_selectors
from apps.usage.models import DailyUsage
from tenancy_gateway import channel, spend
from tenancy_gateway.feed import backlog

# The month's spend, as the gateways have counted it.


def spend_counted(subjects: Sequence[str], month: date) -> dict[str, Decimal]:
    """By `spend.subject`, in one round trip. Raises `Unavailable`."""
    names = [spend.counter_name(subject, f"{month:%Y-%m}") for subject in subjects]
    with redis() as client:
        units: Any = client.mget(names) if names else []
    return {subject: Decimal(int(each or 0)) / spend.SCALE for subject, each in zip(subjects, units, strict=True)}


# Is any gateway's log behind or silent, and by how much?
#
# An empty log proves nothing by itself, since nobody may have called. So a feed counts as silent only when the engines
# have worked meanwhile, and the gateway either does not report in or has counted spend that the logs lack.


BEHIND_AFTER = timedelta(minutes=1)
SILENT_AFTER = timedelta(minutes=5)
LOOK_BACK = timedelta(days=7)
# A preflight sends less than this, and a single call is seen in one reading.
BUSY_TOKENS = 200
BUSY_READINGS = 3
# Gateways round each call's cost, so their counters differ a little from the roll-ups.
ROUNDING = Decimal("0.01")


class FeedState(StrEnum):
    FLOWING = auto()
    IDLE = auto()
    BEHIND = auto()
    SILENT = auto()
    # Redis does not answer.
    UNKNOWN = auto()


@dataclass(frozen=True)
class Feed:
    gateway: str
    state: FeedState
    # For how long calls have been missing from the database. Zero if none are known to be.
    lag: timedelta
    last_call_at: datetime | None
    replicas: int

    @property
    def healthy(self) -> bool:
        return self.state in (FeedState.FLOWING, FeedState.IDLE)

    @property
    def problem(self) -> str:
        """A sentence, or nothing."""
        now = timezone.now()
        long = timesince(now - self.lag, now)
        match self.state:
            case FeedState.BEHIND:
                return f"The log of gateway {self.gateway} has waited {long} to be stored."
            case FeedState.SILENT:
                return f"Gateway {self.gateway} has logged nothing for {long}, though its engines have worked."
            case FeedState.UNKNOWN:
                return f"Redis is not answering, so the log of gateway {self.gateway} cannot arrive."
        return ""


def troubled() -> list[Feed]:
    """Those whose calls may be missing from the database at the moment."""
    return [feed for feed in feeds() if not feed.healthy]


def feeds(now: datetime | None = None) -> list[Feed]:
    """One for each gateway in use."""
    now = now or timezone.now()
    rows = DailyUsage.objects.filter(day__gte=clock.day_of(now - LOOK_BACK))
    last_calls = dict(rows.values_list("pool").annotate(Max("last_at")))
    gateway_of = dict(Pool.objects.values_list("slug", "gateway"))
    found = []
    for name in gateways_in_use():
        pools = [slug for slug, gateway in gateway_of.items() if gateway == name]
        last_call = max((last_calls[slug] for slug in pools if slug in last_calls), default=None)
        try:
            found.append(_feed(name, pools, last_call, now))
        except Unavailable:
            found.append(Feed(name, FeedState.UNKNOWN, timedelta(), last_call, 0))
    return found


def _feed(gateway: str, pools: list[str], last_call: datetime | None, now: datetime) -> Feed:
    with redis() as client:
        replicas = len(channel.leases(client, gateway))
    if (waited := _backlog()) >= BEHIND_AFTER:
        return Feed(gateway, FeedState.BEHIND, waited, last_call, replicas)
    if last_call and now - last_call < SILENT_AFTER:
        return Feed(gateway, FeedState.FLOWING, waited, last_call, replicas)
    since = _unlogged_work_since(pools, last_call)
    if since and now - since >= SILENT_AFTER and (not replicas or _counted_more_than_logged(pools, now)):
        return Feed(gateway, FeedState.SILENT, now - since, last_call, replicas)
    return Feed(gateway, FeedState.IDLE, waited, last_call, replicas)


def _backlog() -> timedelta:
    with redis() as client:
        return backlog(client)


def _unlogged_work_since(pools: list[str], last_call: datetime | None) -> datetime | None:
    busy = Sample.objects.filter(endpoint__pool__slug__in=pools, prompt_tokens__gte=BUSY_TOKENS)
    if last_call:
        # The last logged call shows in the reading after it, or the next if it had to queue.
        busy = busy.filter(at__gt=last_call + 2 * BEHIND_AFTER)
    times = list(busy.order_by("at").values_list("at", flat=True)[:BUSY_READINGS])
    return times[0] if len(times) == BUSY_READINGS else None


def _counted_more_than_logged(pools: list[str], now: datetime) -> bool:
    tenants = list(set(Grant.objects.filter(pool__slug__in=pools).values_list("tenant__slug", flat=True)))
    today = clock.day_of(now)
    logged = usage_selectors.month_spend(today)
    counted = spend_counted([spend.subject(slug) for slug in tenants], today)
    return any(counted[spend.subject(slug)] > logged.get(slug, 0) + ROUNDING for slug in tenants)
