"""A month's way from open, through closed, to issued."""

from datetime import date
from typing import Any

from django.core.exceptions import ValidationError
from django.utils import timezone

from apps.audit.actions import Action
from apps.audit.services import record
from apps.chargeback.cautions import book_warnings, feed_warnings
from apps.chargeback.drafting import draft
from apps.chargeback.models import Line, Month, MonthState, PoolLine, Statement
from apps.chargeback.months import objection_to_closing, objection_to_issuing
from apps.chargeback.services.numbering import give_numbers
from apps.chargeback.sources import Sources
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.jobs.kinds import JobKind
from apps.jobs.services import enqueue


@serial()
def set_showback(actor: Actor, day: date, showback: bool) -> Month:
    require(actor, Permission.MANAGE_BILLING)
    month = Month.objects.of(day)
    if not month.is_open:
        raise ValidationError(f"{month} is {month.state}, so it stays {month.mode}.")
    if month.showback != showback:
        month.showback = showback
        month.save()
        record(actor, Action.MONTH_MODE_SET, month, mode=month.mode)
    return month


def close(actor: Actor, day: date, *, accept_warnings: bool = False) -> Month:
    """Stores the month's figures for finance to check. Tenants see nothing of them until they are issued."""
    require(actor, Permission.MANAGE_BILLING)
    # This asks Redis, so it comes before the lock.
    lagging = feed_warnings()
    with serial():
        month = Month.objects.of(day)
        if objection := objection_to_closing(month):
            raise ValidationError(objection)
        sources = Sources()
        book = draft(month, sources)
        month.warnings = [*book_warnings(book, sources), *lagging]
        if month.warnings and not accept_warnings:
            raise ValidationError({"accept_warnings": ["Mend these, or accept them.", *month.warnings]})

        month.state, month.closed_at, month.closed_by = MonthState.CLOSED, timezone.now(), str(actor)
        month.save()
        Statement.objects.bulk_create(book.statements)
        Line.objects.bulk_create(book.lines, batch_size=5000)
        PoolLine.objects.bulk_create(book.pool_lines)
        figures: dict[str, Any] = {
            "pool_cost": book.pool_cost,
            "charged": book.charged,
            "unallocated": book.unallocated,
        }
        record(actor, Action.MONTH_CLOSED, month, mode=month.mode, **figures, warnings=month.warnings)
    return month


@serial()
def reopen(actor: Actor, day: date) -> Month:
    require(actor, Permission.MANAGE_BILLING)
    month = _closed(day)
    month.statements.all().delete()
    month.pool_lines.all().delete()
    month.state, month.closed_at, month.closed_by, month.warnings = MonthState.OPEN, None, "", []
    month.save()
    record(actor, Action.MONTH_REOPENED, month)
    return month


@serial()
def issue(actor: Actor, day: date) -> Month:
    """Numbers the statements, freezes them, and has them sent."""
    require(actor, Permission.MANAGE_BILLING)
    month = _closed(day)
    statements = list(month.statements.all())
    give_numbers(statements)
    month.state, month.issued_at, month.issued_by = MonthState.ISSUED, timezone.now(), str(actor)
    month.save()
    numbers = [statement.number for statement in statements[:1] + statements[-1:]]
    record(actor, Action.STATEMENTS_ISSUED, month, statements=len(statements), first_and_last=numbers)
    enqueue(JobKind.SEND_STATEMENTS, f"statements of {month.name}", actor=actor, month=month.pk)
    return month


def _closed(day: date) -> Month:
    month = Month.objects.of(day)
    if objection := objection_to_issuing(month):
        raise ValidationError(objection)
    return month
