"""A gateway has one source of usage for any period.

The same call cannot be recognised across sources: ids differ or are a client's, clocks are read at different moments,
and spend rows leave calls out. So within each hour a source holds the time from its first call to its last, and another
source's calls in that time are left out.
"""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from django.db import connection
from django.utils import timezone

from apps.usage.clock import HOUR
from apps.usage.importing.formats.calls import DERIVED_VERSION
from apps.usage.importing.models import Format, Span

# How far apart two sources may put one call. LiteLLM's two differ only by rounding.
MARGIN = timedelta(seconds=2)
LITELLM_MARGIN = timedelta(milliseconds=2)
# A feed that has spoken this lately may still be bringing the calls after its last.
LIVE_WITHIN = timedelta(minutes=15)

_LITELLM = {Format.CALLBACK, Format.SPEND}
_LIVE = f"""
    SELECT time FROM usage_record
    WHERE time >= %(start)s AND time < %(end)s AND gateway = %(gateway)s AND NOT probe
        AND get_byte(uuid_send(id), 6) >> 4 <> {DERIVED_VERSION}
    ORDER BY time
"""

_Hour = tuple[str, datetime]


@dataclass
class LiveFeed:
    """When our own gateways' records are from. One serves a whole import."""

    _spans: dict[_Hour, list[Span]] = field(default_factory=dict)
    _open_since: dict[str, datetime | None] = field(default_factory=dict)

    def spans(self, gateway: str, hour: datetime) -> list[Span]:
        if (gateway, hour) not in self._spans:
            found = _live_between(gateway, hour, hour + HOUR)
            self._spans[gateway, hour] = [Span(source=Format.OWN, first_at=found[0], last_at=found[1])] if found else []
        return self._spans[gateway, hour]

    def will_bring(self, gateway: str, time: datetime) -> bool:
        if gateway not in self._open_since:
            now = timezone.now()
            found = _live_between(gateway, now - LIVE_WITHIN, now + HOUR)
            self._open_since[gateway] = found[0] if found else None
        since = self._open_since[gateway]
        return since is not None and time >= since


class Coverage:
    """For one batch, under the importers' lock."""

    def __init__(self, source: str, live: LiveFeed) -> None:
        self._source, self._live = source, live
        self._spans: dict[_Hour, list[Span]] = {}
        self._changed: dict[int, Span] = {}

    def claim(self, gateway: str, time: datetime) -> bool:
        """Makes the moment this source's, unless it is another's."""
        hour = _hour_of(time)
        here = self._imported(gateway, hour)
        # What this source holds stays its own, so that importing a file again finishes it.
        if any(span.source == self._source and span.first_at <= time <= span.last_at for span in here):
            return True
        near = {_hour_of(time - MARGIN), _hour_of(time + MARGIN)}
        others = [span for each in near for span in self._others(gateway, each)]
        if any(span.first_at - self._margin(span) <= time <= span.last_at + self._margin(span) for span in others):
            return False
        if self._source != Format.OWN and self._live.will_bring(gateway, time):
            return False
        span = next((span for span in here if self._can_stretch(span, time, others)), None)
        if span is None:
            here.append(span := Span(gateway=gateway, hour=hour, source=self._source, first_at=time, last_at=time))
        span.first_at, span.last_at = min(span.first_at, time), max(span.last_at, time)
        self._changed[id(span)] = span
        return True

    def save(self) -> None:
        Span.objects.bulk_create(
            self._changed.values(), update_conflicts=True, unique_fields=["id"], update_fields=["first_at", "last_at"]
        )

    def _imported(self, gateway: str, hour: datetime) -> list[Span]:
        if (gateway, hour) not in self._spans:
            self._spans[gateway, hour] = list(Span.objects.filter(gateway=gateway, hour=hour))
        return self._spans[gateway, hour]

    def _others(self, gateway: str, hour: datetime) -> list[Span]:
        imported = [span for span in self._imported(gateway, hour) if span.source != self._source]
        return imported if self._source == Format.OWN else imported + self._live.spans(gateway, hour)

    def _margin(self, other: Span) -> timedelta:
        return LITELLM_MARGIN if {self._source, other.source} == _LITELLM else MARGIN

    def _can_stretch(self, span: Span, time: datetime, others: list[Span]) -> bool:
        first, last = min(span.first_at, time), max(span.last_at, time)
        return span.source == self._source and not any(first <= other.first_at <= last for other in others)


def _hour_of(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(minute=0, second=0, microsecond=0)


def _live_between(gateway: str, start: datetime, end: datetime) -> tuple[datetime, datetime] | None:
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT ({_LIVE} LIMIT 1), ({_LIVE} DESC LIMIT 1)", {"gateway": gateway, "start": start, "end": end}
        )
        first, last = cursor.fetchone()
    return (first, last) if first else None
