from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import User
from apps.catalog.models import Pool
from apps.jobs.models import Job


class LoadTest(models.Model):
    """A pool's tenants at their own loads, together and alone."""

    pool = models.ForeignKey(Pool, models.PROTECT, related_name="load_tests")
    job = models.OneToOneField(Job, models.PROTECT, null=True, related_name="+")
    requested_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    planned = models.JSONField()
    # Each finished run, with its raw samples.
    measured = models.JSONField(default=list)
    created_at = models.DateTimeField(default=timezone.now)
    started_at = models.DateTimeField(null=True, blank=True)
    finished_at = models.DateTimeField(null=True, blank=True)
    stopped_by = models.ForeignKey(User, models.PROTECT, null=True, blank=True, related_name="+")

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return f"Load test {self.pk} of {self.pool}"

    def get_absolute_url(self) -> str:
        return reverse("load-test", args=[self.pool.slug, self.pk])
