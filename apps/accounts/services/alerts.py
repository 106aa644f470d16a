from django.urls import reverse

from apps.accounts.models import User
from apps.common.permissions import Actor, Permission, signature
from apps.notifications.services import notify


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
