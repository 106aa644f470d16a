"""Counts a call once though several sources have it: the live feed, LiteLLM's two formats, each field map."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import msgspec
from django.db import connection
from django.utils import timezone

from apps.usage import clock
from apps.usage.horizon import Horizon
from apps.usage.importing.directory import Directory
from apps.usage.importing.formats.calls import DERIVED_VERSION, Call, source_mark
from apps.usage.importing.models import Format, SourceHour, Twin, WaitingRecord
from apps.usage.importing.pairing import MARGIN, Sighting, pair
from apps.usage.models import Record
from tenancy_gateway.record import UsageRecord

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
        AND NOT EXISTS (SELECT FROM usage_twin WHERE source = %(source)s AND of_id = near.id)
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

    def shared(self, call: Call) -> bool:
        """Whether another source has calls of its gateway in its hour."""
        gateway, time = call.record.gateway, call.record.time
        return any(self._has_others(gateway, clock.utc_hour(moment)) for moment in (time - MARGIN, time + MARGIN))

    def too_early(self, call: Call) -> bool:
        return self._source != Format.OWN and self._live.may_yet_bring(call.record.gateway, call.record.time)

    def take_twins(self, calls: list[Call]) -> list[Call]:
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

    def note_stored(self, calls: list[Call]) -> None:
        hours = {(call.record.gateway, clock.utc_hour(call.record.time)) for call in calls}
        rows = (SourceHour(gateway=gateway, hour=hour, source=self._source) for gateway, hour in hours)
        SourceHour.objects.bulk_create(rows, ignore_conflicts=True)

    def _has_others(self, gateway: str, hour: datetime) -> bool:
        if (gateway, hour) not in self._others:
            imported = SourceHour.objects.filter(gateway=gateway, hour=hour).exclude(source=self._source).exists()
            self._others[gateway, hour] = imported or (self._source != Format.OWN and self._live.has(gateway, hour))
        return self._others[gateway, hour]

    def _sighting(self, call: Call) -> Sighting:
        record = self._directory.resolve(call)
        return Sighting.of(call.record, record.tenant if record else "")

    def _near(self, gateway: str, sightings: list[Sighting]) -> Iterator[Sighting]:
        periods = _periods_round(sightings)
        values: dict[str, Any] = {"starts": list(periods), "ends": list(periods.values()), "gateway": gateway}
        values |= {"source": self._source, "mark": source_mark(self._source), "own": self._source == Format.OWN}
        with connection.cursor() as cursor:
            cursor.execute(_COUNTED_NEAR, values)
            for row in cursor:
                record = UsageRecord(**dict(zip(_FIELDS, row, strict=True)))
                yield Sighting.of(record, record.tenant)
            cursor.execute(_WAITING_NEAR, values)
            for (packed,) in cursor:
                if (call := msgspec.msgpack.decode(packed, type=Call)).record.gateway == gateway:
                    yield self._sighting(call)


def forget_old() -> None:
    """Records older than the retention are refused, so nothing is paired with them again."""
    Twin.objects.filter(time__lt=clock.utc_midnight(Horizon.load().first_day)).delete()


def _periods_round(sightings: list[Sighting]) -> Mapping[datetime, datetime]:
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
