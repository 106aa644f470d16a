from collections.abc import Iterable

from django.conf import settings
from django.db.models import QuerySet
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import Email, Notification, User
from apps.common.permissions import Actor, Permission


def notify(people: Iterable[User], subject: str, *, link: str, body: str = "") -> None:
    """Call it in the transaction of the event, so that nobody hears of what was rolled back."""
    readers = {user for user in people if user.is_active}
    content = {"subject": subject, "body": body, "link": link}
    Notification.objects.bulk_create(Notification(user=user, **content) for user in readers)
    if settings.MAIL_SERVER:
        Email.objects.bulk_create(Email(user=user, **content) for user in readers)


def alert_security(actor: Actor, subject: str, *, link: str) -> None:
    """For whatever could let one person do without a second: another account, a role, a weaker class.

    Auditors hear of it too, in case that person is all of security.
    """
    people = User.objects.holding(Permission.VIEW_AUDIT)
    notify((user for user in people if user.pk != actor.pk), subject, link=link, body=_done_by(actor))


def alert_person(actor: Actor, user: User, subject: str) -> None:
    """For a change to someone's account."""
    body = "If this was not you, tell an administrator at once." if actor == user else _done_by(actor)
    notify([user], subject, link=reverse("account"), body=body)


def _done_by(actor: Actor) -> str:
    return f"Done by {getattr(actor, 'email', actor)}."


def mark_read(user: User, notifications: QuerySet[Notification]) -> int:
    """It changes nothing that anyone else can see, so it is not audited."""
    return notifications.filter(user=user, read_at=None).update(read_at=timezone.now())
