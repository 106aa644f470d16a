"""One-time links. Only their digests are stored."""

from datetime import timedelta

from django.db import models
from django.utils import timezone

from apps.accounts.models.people import User
from apps.accounts.secrets import digest


class SetupLink(models.Model):
    """The one-time link that makes the first administrator."""

    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return "Set-up link"


class LinkPurpose(models.TextChoices):
    INVITATION = "invitation"
    RESET = "reset"

    @property
    def lifetime(self) -> timedelta:
        return timedelta(days=7) if self is LinkPurpose.INVITATION else timedelta(hours=1)

    @property
    def lifetime_in_words(self) -> str:
        return f"{self.lifetime.days} days" if self.lifetime.days else "an hour"


class AccountLinkQuerySet(models.QuerySet["AccountLink"]):
    def opened_by(self, secret: str) -> "AccountLinkQuerySet":
        return self.filter(digest=digest(secret), expires_at__gt=timezone.now(), user__is_active=True)


class AccountLink(models.Model):
    """Lets its holder choose the account's password. Using one voids the account's others."""

    user = models.ForeignKey(User, models.PROTECT, related_name="links")
    purpose = models.CharField(max_length=10, choices=LinkPurpose)
    digest = models.CharField(max_length=64, unique=True)
    # Whoever saw it could have used it, so the audit log names them. Blank if it was only e-mailed.
    shown_to = models.TextField(blank=True)
    expires_at = models.DateTimeField()

    objects = AccountLinkQuerySet.as_manager()

    def __str__(self) -> str:
        return f"Link for {self.user}"
