"""The first call under a new salt can have nothing cached. If it has, someone else's prompt is within its reach."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db.models import F, OuterRef, Q, Subquery

from apps.monitoring.detectors.finding import Finding, when
from apps.monitoring.episodes import Sighting
from apps.salts.models import SaltVersion
from apps.tenants.models import Tenant
from apps.usage.models import Record

# A call is logged when it ends, so an earlier one gets this long to show up.
SETTLED = timedelta(minutes=15)
TOLD_WITHIN = timedelta(hours=1)
NEW_FOR = timedelta(days=14)
# Checks run under the new salt first, and leave the chat template's opening in the cache.
FEWEST_TOKENS = 256


def sightings(now: datetime) -> Iterator[Sighting]:
    # In a sharing group a neighbour may rightly have gone first.
    salts = SaltVersion.objects.filter(number__gt=1, written_at__gte=now - NEW_FOR, scope__tenant__isnull=False)
    shared = Q(scope__tenant__sharing__joined_at__isnull=False)
    first = Record.objects.filter(
        tenant=OuterRef("slug"), salt_version=OuterRef("number"), time__gte=OuterRef("written_at"), probe=False
    ).order_by("time")[:1]
    warm = (
        salts.exclude(shared)
        .annotate(slug=F("scope__tenant__slug"))
        .annotate(first_at=Subquery(first.values("time")), cached=Subquery(first.values("cached_tokens")))
        .filter(first_at__range=(now - TOLD_WITHIN, now - SETTLED), cached__gte=FEWEST_TOKENS)
    )
    for slug, number, first_at in warm.values_list("slug", "number", "first_at"):
        calls = Record.objects.filter(tenant=slug, salt_version=number, time__gte=first_at, probe=False)
        call, *following = calls.order_by("time")[:2]
        # One that began while it waited may have overtaken it.
        read_by = call.time + timedelta(milliseconds=call.ttft_ms or call.duration_ms)
        if not following or following[0].time > read_by:
            yield Sighting(f"{slug} salt {number}", _finding(call), Tenant.objects.get(slug=slug))


def _finding(call: Record) -> Finding:
    evidence = [
        ("The call", f"{call.id}, at {when(call.time)}, on {call.route}"),
        ("Cached", f"{call.cached_tokens:,} input tokens"),
        ("Salt version", str(call.salt_version)),
    ]
    advice = (
        "Nothing has been blocked, and the tenant has not been told. An engine that ignores the salt looks like this, "
        "and so does an earlier call that has not ended yet. Run the tenant's isolation check."
    )
    return Finding(
        "The first call under a new salt found its prompt cached", advice, evidence, {"at": call.time.isoformat()}
    )
