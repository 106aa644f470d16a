from collections.abc import Iterable
from typing import NamedTuple

from django.conf import settings
from django.db.models import QuerySet
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import Email, Notification, User
from apps.common.permissions import Actor, Permission, signature


class Attachment(NamedTuple):
    """For the e-mail only. Its name's ending gives its type."""

    name: str = ""
    content: bytes = b""


NO_ATTACHMENT = Attachment()


def notify(
    people: Iterable[User], subject: str, *, link: str, body: str = "", attachment: Attachment = NO_ATTACHMENT
) -> None:
    """Call it in the transaction of the event, so that nobody hears of what was rolled back."""
    readers = {user for user in people if user.is_active}
    content = {"subject": subject, "body": body, "link": link}
    Notification.objects.bulk_create(Notification(user=user, **content) for user in readers)
    if settings.MAIL_SERVER:
        attached = {"attachment_name": attachment.name, "attachment": attachment.content}
        Email.objects.bulk_create(Email(user=user, **content, **attached) for user in readers)


def write_to(address: str, subject: str, *, body: str, attachment: Attachment = NO_ATTACHMENT) -> None:
    """An e-mail to someone who may have no account. Without a mail server it does nothing."""
    if settings.MAIL_SERVER:
        attached = {"attachment_name": attachment.name, "attachment": attachment.content}
        Email.objects.create(address=address, subject=subject, body=body, **attached)


def alert_security(actor: Actor, subject: str, *, link: str) -> None:
    """For whatever could let one person do without a second: another account, a role, a weaker class.

    Auditors hear of it too, in case that person is all of security.
    """
    people = User.objects.holding(Permission.VIEW_AUDIT)
    notify((user for user in people if user.pk != actor.pk), subject, link=link, body=done_by(actor))


def alert_person(actor: Actor, user: User, subject: str) -> None:
    """For a change to someone's account."""
    body = "If this was not you, tell an administrator at once." if actor == user else done_by(actor)
    notify([user], subject, link=reverse("account"), body=body)


def done_by(actor: Actor) -> str:
    return f"Done by {signature(actor)}."


def mark_read(user: User, notifications: QuerySet[Notification]) -> int:
    """It changes nothing that anyone else can see, so it is not audited."""
    return notifications.filter(user=user, read_at=None).update(read_at=timezone.now())
