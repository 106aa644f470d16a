from collections.abc import Iterable

from apps.accounts.models import Notification, User


def notify(people: Iterable[User], subject: str, *, link: str, body: str = "") -> None:
    """Call it in the transaction of the event, so that nobody hears of what was rolled back."""
    Notification.objects.bulk_create(
        Notification(user=user, subject=subject, body=body, link=link)
        for user in set(people)
        if user.is_active
    )
