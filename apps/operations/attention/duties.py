from collections.abc import Iterator

from django.urls import reverse

from apps.accounts.models import User
from apps.common.permissions import Permission
from apps.operations.attention.items import Item
from apps.operations.register.models import Duty, DutyState
from apps.operations.register.reminders import headline
from apps.operations.releases.models import Release, ReleaseState
from apps.operations.releases.queries import in_production


def due(user: User) -> Iterator[Item]:
    if user.can(Permission.ASSIGN_DUTIES) or user.can(Permission.MANAGE_POOLS):
        yield from _tasks(user)
    if user.can(Permission.REVIEW_REQUESTS) or user.can(Permission.MANAGE_POOLS):
        yield from _releases(user)


def _tasks(user: User) -> Iterator[Item]:
    """Those who name people see whatever is unowned or late. Others see their own."""
    duties, oversees = Duty.objects.register(), user.can(Permission.ASSIGN_DUTIES)
    unnamed = [duty for duty in duties if duty.accountable is None]
    if oversees and unnamed:
        which = unnamed[0] if len(unnamed) == 1 else f"{len(unnamed)} tasks"
        yield Item(f"{which}: nobody is named as accountable", reverse("duties-assign"))
    for duty in duties:
        own = duty.accountable == user and duty.state in (DutyState.OVERDUE, DutyState.DUE_SOON)
        if own or (oversees and duty.accountable and duty.state in (DutyState.OVERDUE, DutyState.UNOWNED)):
            yield Item(headline(duty), duty.get_absolute_url())


def _releases(user: User) -> Iterator[Item]:
    unsigned = list(Release.objects.exclude(state=ReleaseState.SIGNED_OFF))
    running = in_production() if unsigned else {}
    for release in unsigned:
        pools = ", ".join(map(str, running.get(release.fingerprint, ())))
        if release.state == ReleaseState.REJECTED and pools:
            yield Item(f"{release} was rejected, but runs on {pools}", release.get_absolute_url())
        elif release.state == ReleaseState.WAITING and user.can(Permission.REVIEW_REQUESTS):
            where = f", and runs on {pools}" if pools else ""
            yield Item(f"{release} waits for a review{where}", release.get_absolute_url())
