"""One-time links to an account. These are parts of other services, which check the permission."""

from collections.abc import Iterable

from django.conf import settings
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import Email, EmailState, LinkPurpose, User
from apps.accounts.secrets import digest, new_secret
from apps.common.permissions import Actor, signature


def issue_link(user: User, purpose: LinkPurpose, *, shown_to: Actor | None = None) -> str:
    """Returns the URL, which is stored nowhere."""
    secret = new_secret()
    user.links.create(
        purpose=purpose,
        digest=digest(secret),
        shown_to=signature(shown_to) if shown_to else "",
        expires_at=timezone.now() + purpose.lifetime,
    )
    return settings.PORTAL_URL + reverse("account-link", args=[secret])


def email_link(user: User, purpose: LinkPurpose, subject: str, body: str) -> None:
    email_links([user], purpose, subject, body)


def email_links(people: Iterable[User], purpose: LinkPurpose, subject: str, body: str) -> None:
    if settings.MAIL_SERVER:
        Email.objects.bulk_create(Email(user=user, subject=subject, body=body, link_purpose=purpose) for user in people)


def void_links(user: User) -> None:
    user.links.all().delete()
    user.emails.filter(state=EmailState.WAITING).exclude(link_purpose="").delete()
