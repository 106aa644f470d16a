"""Makes roll-ups afresh from the raw records, while consumers go on running."""

from datetime import date
from enum import Enum

from django.core.exceptions import ValidationError
from django.db.models import Q

from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.jobs.kinds import JobKind
from apps.jobs.models import Job
from apps.jobs.services import enqueue
from apps.usage import clock
from apps.usage.horizon import Horizon
from apps.usage.models import HourlyFleetUsage
from apps.usage.screening import EARLIEST
from apps.usage.storage import lock, rollups


class Rebuilt(Enum):
    YES = "rebuilt"
    RECORDS_DROPPED = "left alone, because request records were dropped"
    OTHER_ZONE = "left alone, because they were rolled up in another billing time zone"


@serial()
def request_rebuild(actor: Actor, *, first: date, last: date) -> Job:
    """Both days are included, and are those of the billing time zone."""
    require(actor, Permission.IMPORT_LOGS)
    if first > last:
        raise ValidationError({"last": "The last day cannot be before the first."})
    if first < EARLIEST.date():
        raise ValidationError({"first": f"No record is from before {EARLIEST.year}."})
    if last > clock.today():
        raise ValidationError({"last": "The last day cannot be after today."})
    job = enqueue(JobKind.REBUILD_ROLL_UPS, "roll-ups", actor=actor, first=first.isoformat(), last=last.isoformat())
    record(actor, Action.REBUILD_REQUESTED, job, first=first, last=last)
    return job


def rebuild(day: date) -> Rebuilt:
    """Readers see the old figures or the new ones, and consumers wait until the day is done."""
    start, end = clock.midnight(day), clock.midnight(day + clock.DAY)
    with lock.alone():
        if not Horizon.load().is_whole(start, end):
            return Rebuilt.RECORDS_DROPPED
        # Such a day shares records with its neighbours, which would then be counted twice or not at all.
        touching = HourlyFleetUsage.objects.filter(Q(day=day) | Q(hour__gte=start, hour__lt=end))
        if touching.exclude(day=day, hour__in=clock.hours(start, end)).exists():
            return Rebuilt.OTHER_ZONE
        rollups.rebuild(day)
    return Rebuilt.YES
