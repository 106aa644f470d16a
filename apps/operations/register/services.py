from collections.abc import Mapping
from datetime import date, timedelta

from django.core.exceptions import PermissionDenied, ValidationError
from django.utils import timezone
from django.utils.formats import date_format

from apps.accounts.models import User
from apps.audit.actions import Action
from apps.audit.services import record
from apps.common.locks import serial
from apps.common.permissions import Actor, Permission, require
from apps.common.validation import required, save_changes
from apps.notifications.services import notify
from apps.operations.register import recertification
from apps.operations.register.facts import facts_of
from apps.operations.register.kinds import DutyKind
from apps.operations.register.models import LONGEST_INTERVAL_DAYS, Completion, Duty


def require_reader(actor: Actor) -> None:
    """An administrator names people, and so sees the register, though not the facts behind it."""
    if not actor.can(Permission.ASSIGN_DUTIES):
        require(actor, Permission.VIEW_INFRASTRUCTURE)


def require_doer(user: User, duty: Duty) -> None:
    """A colleague with the role may stand in. The record says who it was."""
    if not duty.can_be_done_by(user):
        raise PermissionDenied(f"{duty} takes {duty.guide.who}.")


@serial()
def assign(
    actor: Actor, kind: str, *, accountable: User, due_on: date | None = None, every_days: int | None = None
) -> Duty:
    """What is not given stays as it is. A task that is new falls due one interval from today."""
    require(actor, Permission.ASSIGN_DUTIES)
    duty, today = Duty.objects.of_kind(kind), timezone.localdate()
    accountable.refresh_from_db()
    if not duty.can_be_done_by(accountable):
        raise ValidationError({"accountable": f"{duty} takes an active person with {duty.guide.who}."})
    if due_on and due_on != duty.due_on and not 0 <= (due_on - today).days <= LONGEST_INTERVAL_DAYS:
        raise ValidationError({"due_on": "Choose a day from today to a year ahead."})
    every_days = every_days or duty.every_days
    due_on = due_on or duty.due_on or today + timedelta(days=every_days)
    changes = save_changes(duty, {"accountable": accountable, "due_on": due_on, "every_days": every_days})
    if changes:
        Duty.objects.filter(pk=kind).update(reminded_on=None)
        record(actor, Action.DUTY_ASSIGNED, duty, changes=changes)
    if "accountable" in changes and accountable != actor:
        body = f"It is next due on {date_format(due_on)}. {duty.guide.why}"
        notify([accountable], f"You are now accountable for: {duty}", body=body, link=duty.get_absolute_url())
    return duty


@serial()
def assign_all(actor: Actor, people: Mapping[str, User]) -> None:
    """By kind. All are named, or none."""
    for kind, person in people.items():
        assign(actor, kind, accountable=person)


@serial()
def record_done(user: User, kind: str, *, note: str) -> Completion:
    duty = Duty.objects.of_kind(kind)
    require_doer(user, duty)
    note = required(note, "note", "Say what you looked at, and what you found.")
    if duty.accountable is None or duty.due_on is None:
        raise ValidationError("Name the person who is accountable for this task first.")
    last, now = duty.completions.first(), timezone.now()
    # A second click.
    if last and (last.done_by, last.note) == (user, note) and now - last.done_at < timedelta(minutes=1):
        return last
    if kind == DutyKind.ACCESS_RECERTIFICATION and (left := recertification.waiting().count()):
        raise ValidationError(f"Recertify every tenant first. Still to do: {left:,}.")

    left_open = [str(fact) for fact in facts_of(kind) if fact.needs_attention]
    done = duty.completions.create(done_by=user, done_at=now, was_due_on=duty.due_on, note=note, left_open=left_open)
    due_on = duty.due_if_done_today
    Duty.objects.filter(pk=kind).update(due_on=due_on, reminded_on=None)
    record(user, Action.DUTY_DONE, duty, note=note, was_due_on=duty.due_on, due_on=due_on, left_open=left_open)
    if duty.accountable != user:
        notify([duty.accountable], f"{duty}: {user} did it for you", body=note, link=duty.get_absolute_url())
    return done
