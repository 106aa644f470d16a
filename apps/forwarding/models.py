from django.db import models
from django.utils import timezone


class Log(models.TextChoices):
    AUDIT = "audit"
    REQUESTS = "requests"


class Progress(models.Model):
    """How the forwarding of one log stands."""

    log = models.CharField(max_length=10, choices=Log, primary_key=True)
    # The last audit entry that the receiver took. Requests have no order, so they wait in `Parcel`.
    sent_up_to = models.PositiveBigIntegerField(default=0)
    error = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"Forwarding of the {self.log} log"


class Parcel(models.Model):
    """Lines of the gateways' log that the receiver has not taken yet."""

    lines = models.BinaryField()
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"Parcel {self.pk}"
