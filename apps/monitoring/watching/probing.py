from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from django.contrib.postgres.aggregates import ArrayAgg
from django.db.models import Count, DateTimeField, F, Func, Max, Q, QuerySet, Sum, Value
from django.utils import timezone

from apps.monitoring import episodes
from apps.monitoring.detectors import probing
from apps.monitoring.detectors.probing import Behaviour
from apps.monitoring.episodes import Sighting
from apps.monitoring.models import AlertKind, Habit
from apps.monitoring.watching import new_salts
from apps.tenants.models import Tenant
from apps.usage import clock
from apps.usage.models import Record
from tenancy_gateway import routes
from tenancy_gateway.record import Outcome

WINDOW = timedelta(minutes=15)
MEMORY = timedelta(days=14)
# Hours are counted again for this long, in case records came late.
REVISED_FOR = timedelta(hours=2)
LONG_PROMPT = 256
AT_ONCE_MS = 250

_GENERATING = (routes.CHAT, routes.COMPLETIONS, routes.RESPONSES, routes.MESSAGES)
# A caller that gave up before any token came was only kept waiting.
_CLIPPED = Q(route__in=_GENERATING, input_tokens__gte=LONG_PROMPT) & (
    Q(outcome=Outcome.OK, output_tokens__lte=1) | Q(outcome=Outcome.CUT_OFF, duration_ms__lt=F("ttft_ms") + AT_ONCE_MS)
)
_COUNTS = {
    "calls": Count("*"),
    "salted": Count("time", filter=Q(sent_salt=True)),
    "denied": Count("time", filter=Q(cause__in=["route_not_allowed", "route_closed"])),
    "clipped": Count("time", filter=_CLIPPED),
    "prompt_tokens": Sum("input_tokens", default=0),
    "hit_tokens": Sum("cached_tokens", default=0),
}


def watch() -> None:
    now = timezone.now()
    since = now - WINDOW
    records = _records(since, now)
    rows: Iterable[Any] = records.values("tenant").annotate(**_COUNTS)
    recent = {row.pop("tenant"): Behaviour(**row) for row in rows}
    suspects = [slug for slug, behaviour in recent.items() if probing.worth_judging(behaviour)]

    history: dict[str, dict[datetime, Behaviour]] = defaultdict(dict)
    earlier = Habit.objects.filter(tenant__in=suspects, hour__lt=clock.utc_hour(since))
    for tenant, hour, *counts in earlier.values_list("tenant", "hour", *_COUNTS):
        history[tenant][hour] = Behaviour(*counts)
    clipped = records.filter(_CLIPPED, tenant__in=suspects).values_list("tenant")
    lengths = dict(clipped.annotate(lengths=ArrayAgg("input_tokens", order_by="time")))

    sightings = [
        Sighting(tenant.slug, finding, tenant)
        for tenant in Tenant.objects.filter(slug__in=suspects)
        if (finding := probing.detect(recent[tenant.slug], since, history[tenant.slug], lengths.get(tenant.slug, ())))
    ]
    episodes.update(AlertKind.PROBING, [*sightings, *new_salts.sightings(now)], now)


def learn_habits(*, afresh: bool = False) -> None:
    """Counts the whole hours since the last run. Roll-ups do not hold these counts, and raw records are too many."""
    end = clock.utc_hour(timezone.now())
    start = end - MEMORY
    Habit.objects.filter(hour__lt=start).delete()
    if not afresh and (latest := Habit.objects.aggregate(latest=Max("hour"))["latest"]):
        start = latest - REVISED_FOR
    hour = Func(Value(timedelta(hours=1)), "time", Value(end), function="date_bin", output_field=DateTimeField())
    rows = _records(start, end).values("tenant", hour=hour).annotate(**_COUNTS).order_by("tenant", "hour")
    Habit.objects.bulk_create(
        (Habit(**row) for row in rows),
        batch_size=5000,
        update_conflicts=True,
        unique_fields=["tenant", "hour"],
        update_fields=list(_COUNTS),
    )


def _records(start: datetime, end: datetime) -> QuerySet[Record]:
    return Record.objects.filter(time__gte=start, time__lt=end, probe=False).exclude(tenant="")
