from functools import cached_property

import msgspec
from django.db import models
from django.db.models import Exists, OuterRef, Q
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import User
from apps.isolation.fingerprint import fingerprint
from apps.isolation.models.runs import VERDICTS, PoolAcceptance, PoolRun
from apps.isolation.models.schedule import Schedule
from apps.isolation.results import Result, summarise
from apps.tenants.models import Grant
from tenancy_probe.verdict import Verdict


class CheckRunQuerySet(models.QuerySet["CheckRun"]):
    def standing(self) -> "CheckRunQuerySet":
        """The latest of these for each grant that has not ended."""
        later = self.filter(grant=OuterRef("grant"), pk__gt=OuterRef("pk"))
        return self.filter(~Exists(later), grant__ended_at=None)

    def conclusive(self) -> "CheckRunQuerySet":
        return self.exclude(verdict=Verdict.INCONCLUSIVE, clears_fail=False)

    def standing_fail(self, grant: Grant) -> "CheckRun | None":
        """Of this grant, or of an earlier one for the same tenant, model and pool."""
        place = self.filter(grant__tenant=grant.tenant_id, grant__pool=grant.pool_id, grant__model=grant.model_id)
        last = place.conclusive().first()
        return last if last and last.verdict == Verdict.FAIL else None

    def unanswered_fails(self) -> "CheckRunQuerySet":
        return self.filter(verdict=Verdict.FAIL, asked_again_at=None)

    def standing_leaks(self) -> dict[int, "CheckRun"]:
        """By pool id, a fail that no pass has cleared. One tenant's pass does not clear another's fail."""
        last_of_pool = self.conclusive().order_by().values("grant__pool").annotate(last=models.Max("pk")).values("last")
        standing = Q(pk__in=last_of_pool) | Q(pk__in=self.conclusive().standing().values("pk"))
        failed = self.filter(standing, verdict=Verdict.FAIL).select_related("grant__pool", "grant__tenant")
        latest = failed.order_by("grant__pool_id", "-pk").distinct("grant__pool_id")
        return {check.grant.pool_id: check for check in latest}


class CheckRun(models.Model):
    """What one run of a pool means for one grant."""

    grant = models.ForeignKey(Grant, models.PROTECT, related_name="checks")
    run = models.ForeignKey(PoolRun, models.PROTECT, related_name="checks")
    verdict = models.CharField(max_length=12, choices=VERDICTS)
    occasion = models.CharField(max_length=100)
    salt_version = models.PositiveIntegerField()
    # The run's results that concern this grant and did not pass. They may name neighbours and engines.
    evidence = models.JSONField()
    # Though inconclusive, it passed in each area where an earlier check had failed.
    clears_fail = models.BooleanField(default=False)
    # For a fail: when somebody asked for another check. Until then the grant is neither measured again nor opened.
    asked_again_at = models.DateTimeField(null=True, blank=True)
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

    @property
    def results(self) -> list[Result]:
        """All that concern this grant, passes included."""
        grant = self.grant
        live = grant.live_at is not None and grant.live_at <= self.created_at
        return [each for each in self.run.results if each.concerns(grant.tenant.slug, grant.model.name, live=live)]

    @cached_property
    def objections(self) -> list[Result]:
        """Those that decided the verdict, one for each check."""
        results = msgspec.convert(self.evidence, list[Result])
        return [summary.lead for summary in summarise(each for each in results if each.verdict == self.verdict)]

    @property
    def only_doubt_is_caching(self) -> bool:
        results = msgspec.convert(self.evidence, list[Result])
        return bool(results) and all(result.caching_off for result in results)

    @property
    def is_stale(self) -> bool:
        measured = PoolRun.objects.filter(pk=self.run_id, fingerprint=fingerprint(self.grant.pool))
        return not measured.filter(finished_at__gt=timezone.now() - Schedule.load().max_age).exists()

    @property
    def opens_gate(self) -> bool:
        return (self.verdict == Verdict.PASS or self.accepted_by_id is not None) and not self.is_stale

    @property
    def explanation(self) -> str:
        """Why it did not pass, and what to do. For staff."""
        return next((f"{first.reason} {first.remedy}".strip() for first in self.objections), "")

    @property
    def explanation_for_owner(self) -> str:
        """With no reason in it, since a reason may name a neighbour."""
        titles = ", ".join(f"“{result.title}”" for result in self.objections)
        return next((f"It did not pass {titles}. {first.remedy}".strip() for first in self.objections), "")
