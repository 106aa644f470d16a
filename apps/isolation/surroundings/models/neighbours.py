from functools import cached_property

import msgspec
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import User
from apps.catalog.models import Pool
from apps.isolation.surroundings import advice
from apps.jobs.models import UNFINISHED, Job
from tenancy_probe.load import Plan


class LoadTestQuerySet(models.QuerySet["LoadTest"]):
    def under_way(self) -> "LoadTestQuerySet":
        return self.filter(job__state__in=UNFINISHED, finished_at=None, stopped_by=None)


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

    objects = LoadTestQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return f"Load test {self.pk} of {self.pool}"

    def get_absolute_url(self) -> str:
        return reverse("load-test", args=[self.pool.slug, self.pk])

    @cached_property
    def plan(self) -> Plan:
        return msgspec.convert(self.planned, Plan)

    @cached_property
    def report(self) -> advice.Report | None:
        """None until the run of all tenants together is over."""
        measured = msgspec.convert(self.measured, list[advice.Measured])
        return advice.report(self.plan, measured) if measured else None

    @property
    def state(self) -> str:
        if self.stopped_by_id:
            return "stopped"
        return self.job.state if self.job and not self.finished_at else "done"

    @property
    def is_under_way(self) -> bool:
        return self.state in UNFINISHED
