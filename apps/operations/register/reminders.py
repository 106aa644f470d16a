from datetime import date, timedelta

from django.utils import timezone
from django.utils.formats import date_format

from apps.accounts.models import User
from apps.common.locks import serial
from apps.common.permissions import Permission
from apps.notifications.services import notify
from apps.operations.register.models import Duty, DutyState

REPEAT_AFTER = timedelta(days=7)


def headline(duty: Duty) -> str:
    if duty.vacancy or duty.due_on is None:
        return f"{duty} has no owner: {duty.vacancy}"
    if duty.state is DutyState.OVERDUE:
        return f"{duty} is overdue: {duty.accountable} was to do it by {date_format(duty.due_on)}"
    return f"{duty} is due on {date_format(duty.due_on)}"


@serial()
def remind() -> None:
    """Its person hears ahead of the day, and on it. Once it is late or has no owner, so do those who name people."""
    today = timezone.localdate()
    for duty in Duty.objects.select_related("accountable"):
        if not _is_time(duty, today):
            continue
        people = [duty.accountable] if duty.accountable and not duty.vacancy else []
        if duty.state is not DutyState.DUE_SOON:
            people += User.objects.holding(Permission.ASSIGN_DUTIES)
        notify(people, headline(duty), body=duty.guide.why, link=duty.get_absolute_url())
        Duty.objects.filter(pk=duty.pk).update(reminded_on=today)


def _is_time(duty: Duty, today: date) -> bool:
    if duty.state is DutyState.ON_TRACK or duty.due_on is None:
        return False
    if duty.reminded_on is None:
        return True
    turning_points = (duty.due_on, duty.due_on + timedelta(days=1), duty.reminded_on + REPEAT_AFTER)
    return any(duty.reminded_on < day <= today for day in turning_points)
