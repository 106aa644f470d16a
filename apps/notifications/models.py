from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone


class Notification(models.Model):
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="notifications")
    subject = models.TextField()
    body = models.TextField(blank=True)
    # A path in the portal.
    link = models.CharField(max_length=300)
    created_at = models.DateTimeField(default=timezone.now)
    read_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["-created_at", "-pk"]
        indexes = [models.Index(name="unread", fields=["user"], condition=models.Q(read_at=None))]

    def __str__(self) -> str:
        return self.subject

    def get_absolute_url(self) -> str:
        return reverse("notification", args=[self.pk])


class EmailState(models.TextChoices):
    WAITING = "waiting"
    # Handed to the mail server with no answer yet. If none comes it stays so, since it may have gone out.
    UNCONFIRMED = "unconfirmed"
    SENT = "sent"
    FAILED = "failed"


class Email(models.Model):
    """The outbox. A row is written in the transaction of its event, and a worker sends it."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, null=True, blank=True, related_name="emails")
    # In place of `user`, for someone who has no account.
    address = models.EmailField(blank=True)
    subject = models.TextField()
    body = models.TextField(blank=True)
    link = models.CharField(max_length=300, blank=True)
    # In place of `link`: a one-time link, which is made as the e-mail is sent and so is never stored.
    link_purpose = models.CharField(max_length=10, blank=True)
    attachment_name = models.CharField(max_length=200, blank=True)
    attachment = models.BinaryField(default=b"", blank=True)
    state = models.CharField(max_length=12, choices=EmailState, default=EmailState.WAITING)
    attempts = models.PositiveSmallIntegerField(default=0)
    error = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    due_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["pk"]
        indexes = [models.Index(fields=["state", "due_at"])]
        constraints = [
            models.CheckConstraint(name="one_recipient", condition=models.Q(user=None) ^ models.Q(address=""))
        ]

    def __str__(self) -> str:
        return self.subject

    @property
    def recipient(self) -> str:
        return self.user.email if self.user else self.address
