from dataclasses import dataclass
from functools import cached_property

import msgspec
from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import User
from apps.catalog.models import Endpoint
from apps.isolation.models.runs import VERDICTS, PoolAcceptance, PoolRun
from apps.tenants.models import Grant
from tenancy_probe.cache import CacheReport
from tenancy_probe.verdict import Verdict


@dataclass(frozen=True)
class EndpointReport:
    url: str
    engine_version: str
    report: CacheReport


class CheckRunQuerySet(models.QuerySet["CheckRun"]):
    def standing_leaks(self) -> dict[int, "CheckRun"]:
        """By pool id, where the latest check that could see anything was a fail."""
        conclusive = self.exclude(verdict=Verdict.INCONCLUSIVE).order_by().values("grant__pool")
        latest = conclusive.annotate(latest=models.Max("pk")).values("latest")
        failed = self.filter(pk__in=latest, verdict=Verdict.FAIL).select_related("grant__pool", "grant__tenant")
        return {run.grant.pool_id: run for run in failed}


class CheckRun(models.Model):
    """One check of one grant, on every endpoint of its pool, with its raw samples."""

    grant = models.ForeignKey(Grant, models.PROTECT, related_name="checks")
    run = models.ForeignKey(PoolRun, models.PROTECT, null=True, related_name="checks")
    verdict = models.CharField(max_length=12, choices=VERDICTS)
    occasion = models.CharField(max_length=100)
    salt_version = models.PositiveIntegerField()
    evidence = models.JSONField()
    created_at = models.DateTimeField(default=timezone.now)
    accepted_by = models.ForeignKey(User, models.PROTECT, null=True, blank=True, related_name="+")
    acceptance_reason = models.TextField(blank=True)
    # Set where the acceptance was given for the whole pool.
    accepted_under = models.ForeignKey(PoolAcceptance, models.PROTECT, null=True, blank=True, related_name="checks")

    objects = CheckRunQuerySet.as_manager()

    class Meta:
        ordering = ["-pk"]
        constraints = [
            models.CheckConstraint(
                name="only_inconclusive_is_accepted",
                condition=Q(accepted_by=None) | Q(verdict=Verdict.INCONCLUSIVE.value),
            )
        ]

    def __str__(self) -> str:
        return f"Check {self.pk} of {self.grant}"

    def get_absolute_url(self) -> str:
        return reverse("check", args=[self.grant.tenant.slug, self.pk])

    @cached_property
    def endpoints(self) -> list[EndpointReport]:
        return msgspec.convert(self.evidence, list[EndpointReport])

    @property
    def is_stale(self) -> bool:
        """The pool now has an endpoint, or an engine version, that this did not measure."""
        measured = {(endpoint.url, endpoint.engine_version) for endpoint in self.endpoints}
        present = Endpoint.objects.filter(pool=self.grant.pool_id)
        return any((endpoint.url, endpoint.engine.version) not in measured for endpoint in present)

    @property
    def opens_gate(self) -> bool:
        return (self.verdict == Verdict.PASS or self.accepted_by_id is not None) and not self.is_stale

    @property
    def explanation(self) -> str:
        """Why it did not pass, and what to do."""
        results = (result for endpoint in self.endpoints for result in endpoint.report.results)
        first = next((result for result in results if result.verdict == self.verdict != Verdict.PASS), None)
        return f"{first.reason} {first.remedy}".strip() if first else ""
