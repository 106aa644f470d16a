"""Whether the logs are arriving, and whether they hold all that the engines did."""

from datetime import datetime

from django.utils import timezone

from apps.catalog.models import Pool
from apps.monitoring import episodes, feed
from apps.monitoring.detectors import bypass
from apps.monitoring.detectors.finding import Finding, when
from apps.monitoring.engines import comparison
from apps.monitoring.episodes import Sighting
from apps.monitoring.feed import Feed, FeedState
from apps.monitoring.models import Alert, AlertKind
from apps.usage import clock

_ADVICE = {
    FeedState.BEHIND: "Check that the usage consumer runs and reaches PostgreSQL. Gateways keep their logs meanwhile.",
    FeedState.SILENT: (
        "Check that the gateway runs, with its plug-in if it needs one, and can reach Redis and its log folder. "
        "If it is stopped, something else is calling the engines."
    ),
}


def watch_feeds() -> None:
    now = timezone.now()
    feeds = feed.feeds(now)
    sightings = [
        Sighting(each.gateway, _finding(each, now))
        for each in feeds
        if each.state in _ADVICE and each.lag >= feed.SILENT_AFTER
    ]
    unjudged = [each.gateway for each in feeds if each.state is FeedState.UNKNOWN]
    episodes.update(AlertKind.FEED, sightings, now, unjudged=unjudged)


def _finding(late: Feed, now: datetime) -> Finding:
    evidence = [
        ("What was seen", late.problem),
        ("Calls are missing from", when(now - late.lag)),
        ("Last call stored", when(late.last_call_at) if late.last_call_at else "None in the last week"),
        ("Replicas reporting in", str(late.replicas)),
    ]
    return Finding(f"The log of gateway {late.gateway} is {late.state}", _ADVICE[late.state], evidence)


def why_not_compared(pools: list[Pool], feeds: list[Feed]) -> dict[str, str]:
    """By slug, the pools whose logs may be incomplete for a reason that is known. They come with their gateways."""
    # A gateway ships its backlog after its feed has recovered, so the alert's quiet time is waited out too.
    recovering = Alert.objects.ongoing().filter(kind=AlertKind.FEED).values_list("subject", flat=True)
    reasons = {name: f"The log of gateway {name} is catching up." for name in recovering}
    for each in feeds:
        if each.problem or not each.replicas:
            reasons[each.gateway] = each.problem or f"No replica of gateway {each.gateway} reports in."
    for pool in pools:
        if pool.gateway.observe_only:
            reasons[pool.gateway.name] = f"Gateway {pool.gateway} is only observed, so not all its calls are logged."
    return {pool.slug: reason for pool in pools if (reason := reasons.get(pool.gateway_id))}


def watch_for_bypass() -> None:
    now = timezone.now()
    comparison.note_what_roll_ups_lack()
    pools = list(Pool.objects.in_service().select_related("gateway").prefetch_related("endpoints"))
    unjudged = why_not_compared(pools, feed.feeds(now))
    # An hour is judged for the last time once no call of it can still be open.
    compared = comparison.compare(pools, clock.floor_hour(now - comparison.LONGEST_CALL) - clock.HOUR, now)
    sightings = [
        Sighting(pool.slug, finding, pool=pool)
        for pool in pools
        if pool.slug not in unjudged
        and (finding := bypass.detect({each.engines.hour: each.account for each in compared.get(pool.slug, [])}))
    ]
    episodes.update(AlertKind.BYPASS, sightings, now, unjudged=unjudged)
