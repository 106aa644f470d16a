from collections.abc import Iterator
from datetime import datetime, time, timedelta

from django.db import models
from django.urls import reverse
from django.utils import timezone
from django.utils.formats import date_format

from apps.jobs.models import Job, JobState


class EvidencePack(models.Model):
    """Its days are those of the billing time zone, and both count."""

    first_day = models.DateField()
    last_day = models.DateField()
    requested_by = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    # None for one that a command built by itself.
    job = models.OneToOneField(Job, models.PROTECT, null=True, blank=True, related_name="+")
    built_at = models.DateTimeField(null=True, blank=True)
    # The SHA-256 of its manifest.
    digest = models.CharField(max_length=64, blank=True)
    # As PEM. Blank for a pack that is not signed.
    public_key = models.TextField(blank=True)
    size = models.PositiveBigIntegerField(null=True, blank=True)

    class Meta:
        ordering = ["-pk"]
        constraints = [
            models.CheckConstraint(name="period_runs_forward", condition=models.Q(first_day__lte=models.F("last_day")))
        ]

    def __str__(self) -> str:
        return f"Evidence for {date_format(self.first_day)} to {date_format(self.last_day)}"

    def get_absolute_url(self) -> str:
        return reverse("evidence-pack", args=[self.pk])

    @property
    def start(self) -> datetime:
        return datetime.combine(self.first_day, time(), timezone.get_default_timezone())

    @property
    def end(self) -> datetime:
        return datetime.combine(self.last_day + timedelta(days=1), time(), timezone.get_default_timezone())

    @property
    def state(self) -> str:
        if self.built_at:
            return "ready"
        return self.job.state if self.job else JobState.RUNNING

    @property
    def file_name(self) -> str:
        return f"evidence-{self.pk}-{self.first_day}-to-{self.last_day}.zip"

    def content(self) -> Iterator[bytes]:
        """A part at a time, so that a pack of any size takes little memory."""
        for part in self.parts.values_list("pk", flat=True):
            yield bytes(PackPart.objects.get(pk=part).content)


class PackPart(models.Model):
    """The archive is kept in the database, since the worker that builds it may share no disk with the portal."""

    pack = models.ForeignKey(EvidencePack, models.CASCADE, related_name="parts")
    content = models.BinaryField()

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"Part of evidence pack {self.pack_id}"
