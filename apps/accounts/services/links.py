"""One-time links to an account. These are parts of other services, which check the permission."""

from django.conf import settings
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import EmailState, LinkPurpose, User
from apps.accounts.secrets import digest, new_secret
from apps.common.permissions import Actor


def issue_link(user: User, purpose: LinkPurpose, *, shown_to: Actor | None = None) -> str:
    """Returns the URL, which is stored nowhere."""
    secret = new_secret()
    user.links.create(
        purpose=purpose,
        digest=digest(secret),
        shown_to=getattr(shown_to, "email", str(shown_to or "")),
        expires_at=timezone.now() + purpose.lifetime,
    )
    return settings.PORTAL_URL + reverse("account-link", args=[secret])


def email_link(user: User, purpose: LinkPurpose, subject: str, body: str) -> None:
    if settings.MAIL_SERVER:
        user.emails.create(subject=subject, body=body, link_purpose=purpose)


def void_links(user: User) -> None:
    user.links.all().delete()
    user.emails.filter(state=EmailState.WAITING).exclude(link_purpose="").delete()
