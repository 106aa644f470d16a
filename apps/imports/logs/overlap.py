"""Counts a call once, though several sources have it."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from django.db import connection
from django.utils import timezone

from apps.imports.logs.directory import Directory
from apps.imports.logs.formats import DERIVED_VERSION, LoggedCall, source_mark
from apps.imports.models import Format, SourceHour, Twin
from apps.usage import clock
from apps.usage.models import Record, WaitingRecord
from apps.usage.retention import Horizon
from apps.usage.totals import ANSWERED
from tenancy_gateway.record import UsageRecord

# Finds the same call in two sources' records of one gateway. Ids differ, so it goes by when, who and how much.


# How far apart two sources may put one call. LiteLLM's two differ only by rounding.
MARGIN = timedelta(seconds=2)
ROUNDING = timedelta(milliseconds=2)

_LITELLM = {source_mark(Format.CALLBACK), source_mark(Format.SPEND)}
_time = attrgetter("time")


class SourceCall(NamedTuple):
    time: datetime
    id: UUID
    # Empty where it is not known, as for a call that waits.
    tenant: str
    answered: bool
    # Input and output. None where the source had no exact count.
    tokens: tuple[int | None, int | None]

    @classmethod
    def of(cls, record: UsageRecord, tenant: str) -> "SourceCall":
        answered = record.outcome in ANSWERED
        exact = answered and not record.estimated and (record.input_tokens or record.output_tokens)
        tokens = (record.input_tokens, record.output_tokens) if exact else (None, None)
        # Other logs put a check's calls under whatever team its key had.
        return cls(record.time, record.id, "" if record.probe else tenant, answered, tokens)


def pair(new: Iterable[SourceCall], known: Iterable[SourceCall]) -> dict[SourceCall, SourceCall]:
    """Each is in one pair at most. The surest pairs are made first, so that a likeness takes no call's true twin."""
    new, known = sorted(new, key=_time), sorted(known, key=_time)
    pairs: dict[SourceCall, SourceCall] = {}
    facts, answered = attrgetter("answered", "tokens"), attrgetter("answered")
    for margin, key in (ROUNDING, facts), (MARGIN, facts), (MARGIN, answered):
        taken = set(pairs.values())
        free = [each for each in known if each not in taken]
        pairs |= _pair_within(margin, key, [each for each in new if each not in pairs], free)
    return pairs


def _pair_within(
    margin: timedelta, key: Callable[[SourceCall], Hashable], new: list[SourceCall], known: list[SourceCall]
) -> dict[SourceCall, SourceCall]:
    """Both come in order of time. Taking the earliest that fits leaves the most for later calls."""
    groups = defaultdict(list)
    for each in known:
        groups[key(each)].append(each)
    pairs = {}
    for call in new:
        group = groups[key(call)]
        near = range(
            bisect_left(group, call.time - margin, key=_time), bisect_right(group, call.time + margin, key=_time)
        )
        if (index := next((index for index in near if _may_be_one(call, group[index])), None)) is not None:
            pairs[call] = group.pop(index)
    return pairs


def _may_be_one(one: SourceCall, other: SourceCall) -> bool:
    if one.tenant and other.tenant and one.tenant != other.tenant:
        return False
    if any(None not in counts and counts[0] != counts[1] for counts in zip(one.tokens, other.tokens, strict=True)):
        return False
    return abs(one.time - other.time) <= ROUNDING or {one.id.bytes[12:], other.id.bytes[12:]} != _LITELLM


# Each source against the others


# A feed that has spoken this lately may still be bringing the calls after its last.
LIVE_WITHIN = timedelta(minutes=15)
# Calls that are looked up together. Each brings in all that its gateway did for a few seconds.
AT_ONCE = 500

_FIELDS = UsageRecord.__struct_fields__
_IS_LIVE = f"get_byte(uuid_send(id), 6) >> 4 <> {DERIVED_VERSION}"
_LAST_LIVE = f"""
    SELECT time FROM usage_record WHERE time >= %s AND time < %s AND gateway = %s AND {_IS_LIVE}
    ORDER BY time DESC LIMIT 1
"""
# Other sources' rows that are not yet paired with a call of this source. OFFSET keeps it to one index scan a period.
_NEAR = f"""
    SELECT {{columns}} FROM unnest(%(starts)s::timestamptz[], %(ends)s::timestamptz[]) AS period (first, last),
    LATERAL (SELECT * FROM {{table}} WHERE time BETWEEN first AND last {{also}} OFFSET 0) AS near
    WHERE CASE WHEN {_IS_LIVE} THEN NOT %(own)s ELSE substring(uuid_send(id) FROM 13) <> %(mark)s END
        AND NOT EXISTS (SELECT FROM imports_twin WHERE source = %(source)s AND of_id = near.id)
"""
_COUNTED_NEAR = _NEAR.format(table=Record._meta.db_table, columns=", ".join(_FIELDS), also="AND gateway = %(gateway)s")
_WAITING_NEAR = _NEAR.format(table=WaitingRecord._meta.db_table, columns="packed", also="")


@dataclass
class LiveFeed:
    """When our own gateways' records are from. One serves a whole import."""

    _hours: dict[tuple[str, datetime], bool] = field(default_factory=dict)
    _last: dict[str, datetime | None] = field(default_factory=dict)

    def has(self, gateway: str, hour: datetime) -> bool:
        if (gateway, hour) not in self._hours:
            self._hours[gateway, hour] = bool(_last_live(gateway, hour, hour + clock.HOUR))
        return self._hours[gateway, hour]

    def may_yet_bring(self, gateway: str, time: datetime) -> bool:
        if gateway not in self._last:
            now = timezone.now()
            self._last[gateway] = _last_live(gateway, now - LIVE_WITHIN, now + clock.HOUR)
        last = self._last[gateway]
        return last is not None and time > last - MARGIN


class Overlap:
    """For one batch's calls that are not known by their ids, under the importers' lock."""

    def __init__(self, source: str, live: LiveFeed, directory: Directory) -> None:
        self._source, self._live, self._directory = source, live, directory
        self._others: dict[tuple[str, datetime], bool] = {}

    def shared(self, call: LoggedCall) -> bool:
        """Whether another source has calls of its gateway in its hour."""
        gateway, time = call.record.gateway, call.record.time
        return any(self._has_others(gateway, clock.utc_hour(moment)) for moment in (time - MARGIN, time + MARGIN))

    def too_early(self, call: LoggedCall) -> bool:
        return self._source != Format.OWN and self._live.may_yet_bring(call.record.gateway, call.record.time)

    def take_twins(self, calls: list[LoggedCall]) -> list[LoggedCall]:
        """Notes the calls that another source has given, and returns the rest."""
        by_gateway = defaultdict(list)
        for call in filter(self.shared, calls):
            by_gateway[call.record.gateway].append(self._sighting(call))
        twins = set()
        for gateway, sightings in by_gateway.items():
            sightings.sort()
            for start in range(0, len(sightings), AT_ONCE):
                some = sightings[start : start + AT_ONCE]
                pairs = pair(some, self._near(gateway, some))
                Twin.objects.bulk_create(
                    Twin(time=new.time, id=new.id, source=self._source, of_id=known.id) for new, known in pairs.items()
                )
                twins |= {(new.time, new.id) for new in pairs}
        return [call for call in calls if (call.record.time, call.record.id) not in twins]

    def note_stored(self, calls: list[LoggedCall]) -> None:
        hours = {(call.record.gateway, clock.utc_hour(call.record.time)) for call in calls}
        rows = (SourceHour(gateway=gateway, hour=hour, source=self._source) for gateway, hour in hours)
        SourceHour.objects.bulk_create(rows, ignore_conflicts=True)

    def _has_others(self, gateway: str, hour: datetime) -> bool:
        if (gateway, hour) not in self._others:
            imported = SourceHour.objects.filter(gateway=gateway, hour=hour).exclude(source=self._source).exists()
            self._others[gateway, hour] = imported or (self._source != Format.OWN and self._live.has(gateway, hour))
        return self._others[gateway, hour]

    def _sighting(self, call: LoggedCall) -> SourceCall:
        record = self._directory.resolve(call)
        return SourceCall.of(call.record, record.tenant if record else "")

    def _near(self, gateway: str, sightings: list[SourceCall]) -> Iterator[SourceCall]:
        periods = _periods_round(sightings)
        values: dict[str, Any] = {"starts": list(periods), "ends": list(periods.values()), "gateway": gateway}
        values |= {"source": self._source, "mark": source_mark(self._source), "own": self._source == Format.OWN}
        with connection.cursor() as cursor:
            cursor.execute(_COUNTED_NEAR, values)
            for row in cursor:
                record = UsageRecord(**dict(zip(_FIELDS, row, strict=True)))
                yield SourceCall.of(record, record.tenant)
            cursor.execute(_WAITING_NEAR, values)
            for (packed,) in cursor:
                if (call := msgspec.msgpack.decode(packed, type=LoggedCall)).record.gateway == gateway:
                    yield self._sighting(call)


def forget_old() -> None:
    """Records older than the retention are refused, so nothing is paired with them again."""
    Twin.objects.filter(time__lt=clock.utc_midnight(Horizon.load().first_day)).delete()


def _periods_round(sightings: list[SourceCall]) -> Mapping[datetime, datetime]:
    """Ends by starts. None overlaps another, so no row is read twice."""
    periods: dict[datetime, datetime] = {}
    start = None
    for each in sightings:
        if start is None or each.time - MARGIN > periods[start]:
            start = each.time - MARGIN
        periods[start] = each.time + MARGIN
    return periods


def _last_live(gateway: str, start: datetime, end: datetime) -> datetime | None:
    with connection.cursor() as cursor:
        cursor.execute(_LAST_LIVE, [start, end, gateway])
        return next((time for (time,) in cursor), None)
