"""How long raw records are kept. Roll-ups, and so charts and bills, stay."""

from datetime import date

from django.db.models import QuerySet

from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import SYSTEM, Actor, Permission, require
from apps.common.validation import required, save_changes
from apps.jobs.kinds import JobKind
from apps.jobs.services import enqueue
from apps.usage import clock
from apps.usage.horizon import first_day_kept
from apps.usage.models import DroppedDay, RejectedLine, Retention
from apps.usage.storage import lock, partitions

JOB_SUBJECT = "request records"


@serial()
def set_retention(actor: Actor, *, days: int | None, reason: str) -> Retention:
    require(actor, Permission.SET_POLICY)
    reason = required(reason, "reason", "Say why the retention changes.")
    retention = Retention.objects.get_or_create()[0]
    if changes := save_changes(retention, {"days": days}):
        record(actor, Action.RETENTION_SET, retention, changes=changes, reason=reason)
        drop_if_due(actor)
    return retention


def days_past(retention_days: int | None) -> list[date]:
    """The stored days that this retention would not keep, the oldest first."""
    first = first_day_kept(retention_days)
    return sorted(day for day in partitions.present() if day < first)


def drop_if_due(actor: Actor = SYSTEM) -> None:
    days = Retention.current().days
    if days_past(days) or _old_rejected_lines(days).exists():
        enqueue(JobKind.DROP_OLD_RECORDS, JOB_SUBJECT, actor=actor)


def drop_old_records() -> list[DroppedDay]:
    dropped = []
    while day := _drop_oldest():
        dropped.append(day)
    _old_rejected_lines(Retention.current().days).delete()
    return dropped


@serial()
def _drop_oldest() -> DroppedDay | None:
    """A day at a time, so that consumers hardly wait, and a retention that is lengthened meanwhile is obeyed."""
    if not (due := days_past(Retention.current().days)):
        return None
    with lock.alone():
        dropped = DroppedDay(day=due[0], records=partitions.drop(due[0]))
        if dropped.records:
            dropped.save(force_insert=True)
            record(SYSTEM, Action.RECORDS_DROPPED, dropped, records=dropped.records)
    return dropped


def _old_rejected_lines(retention_days: int | None) -> QuerySet[RejectedLine]:
    """They hold what a record holds."""
    return RejectedLine.objects.filter(received_at__lt=clock.utc_midnight(first_day_kept(retention_days)))
