from functools import cached_property

import msgspec
from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import User
from apps.catalog.models import Pool
from apps.isolation.measurements import Measurement
from apps.isolation.results import Result
from tenancy_probe.verdict import Verdict

VERDICTS = [(verdict.value, verdict.title()) for verdict in Verdict]


class Depth(models.TextChoices):
    GATE = "gate", "Short"
    STANDARD = "standard"
    THOROUGH = "thorough"


class PoolRunQuerySet(models.QuerySet["PoolRun"]):
    def without_samples(self) -> "PoolRunQuerySet":
        return self.defer("measurements")

    def baseline(self) -> "PoolRun | None":
        """Of one pool's runs: the one that security chose, or else the first pass."""
        return self.filter(verdict=Verdict.PASS).order_by("-is_baseline", "pk").first()


class PoolRun(models.Model):
    """One measurement of a pool, with its raw samples. It gives a `CheckRun` to each grant that it judged."""

    pool = models.ForeignKey(Pool, models.PROTECT, related_name="runs")
    occasion = models.CharField(max_length=100)
    depth = models.CharField(max_length=10, choices=Depth)
    # Otherwise it judged some tenants, and used the rest only as their neighbours.
    whole_pool = models.BooleanField()
    verdict = models.CharField(max_length=12, choices=VERDICTS)
    # What was measured, in words, by part: see `apps.isolation.fingerprint`.
    fingerprint = models.JSONField()
    findings = models.JSONField()
    measurements = models.JSONField()
    # Those that reached an engine.
    requests = models.PositiveIntegerField()
    started_at = models.DateTimeField()
    finished_at = models.DateTimeField(default=timezone.now)
    is_baseline = models.BooleanField(default=False)

    objects = PoolRunQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]
        constraints = [
            models.UniqueConstraint(name="one_baseline_a_pool", fields=["pool"], condition=Q(is_baseline=True)),
            models.CheckConstraint(
                name="baseline_is_a_pass", condition=Q(is_baseline=False) | Q(verdict=Verdict.PASS.value)
            ),
        ]

    def __str__(self) -> str:
        return f"Run {self.pk} of {self.pool}"

    def get_absolute_url(self) -> str:
        return reverse("proof-run", args=[self.pool.slug, self.pk])

    @cached_property
    def results(self) -> list[Result]:
        return msgspec.convert(self.findings, list[Result])

    @cached_property
    def measured(self) -> list[Measurement]:
        return msgspec.convert(self.measurements, list[Measurement])

    @property
    def seconds(self) -> float:
        return (self.finished_at - self.started_at).total_seconds()


class PoolAcceptance(models.Model):
    """Security's word that a pool may serve with prefix caching off, where the cache check can show nothing."""

    pool = models.ForeignKey(Pool, models.PROTECT, related_name="acceptances")
    accepted_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    reason = models.TextField()
    accepted_at = models.DateTimeField(default=timezone.now)
    withdrawn_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["-pk"]
        constraints = [
            models.UniqueConstraint(name="one_open_acceptance", fields=["pool"], condition=Q(withdrawn_at=None))
        ]

    def __str__(self) -> str:
        return f"Acceptance of {self.pool} with caching off"
