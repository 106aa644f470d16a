import hashlib
import json
from functools import cached_property

import msgspec
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import User
from apps.catalog.models import Pool
from apps.operations.releases.comparison import Comparison, compare
from tenancy_probe.preflight import EngineFacts, Finding, findings


class ReleaseState(models.TextChoices):
    WAITING = "waiting"
    SIGNED_OFF = "signed_off", "Signed off"
    REJECTED = "rejected"


DECISIONS = [(state.value, state.label) for state in (ReleaseState.SIGNED_OFF, ReleaseState.REJECTED)]
_TONES: dict[str, str] = {ReleaseState.WAITING: "busy", ReleaseState.SIGNED_OFF: "good", ReleaseState.REJECTED: "bad"}


def fingerprint_of(facts: EngineFacts) -> str:
    return hashlib.sha256(json.dumps([facts.version, sorted(set(facts.routes))]).encode()).hexdigest()


class Release(models.Model):
    """An engine version with one set of routes. Its review holds wherever that pair turns up."""

    fingerprint = models.CharField(max_length=64, unique=True)
    version = models.TextField()
    # Empty if the engine does not list them.
    routes = ArrayField(models.TextField())
    # That of the latest review.
    state = models.CharField(max_length=10, choices=ReleaseState, default=ReleaseState.WAITING)
    noticed_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        # Flags change the routes, so two releases can have one version.
        return f"vLLM {self.version} with {len(self.routes) or 'unlisted'} route{'' if len(self.routes) == 1 else 's'}"

    def get_absolute_url(self) -> str:
        return reverse("release", args=[self.pk])

    @property
    def tone(self) -> str:
        return _TONES[self.state]

    @cached_property
    def baseline(self) -> "Release | None":
        """What its first review compared it with, or else the latest release to be signed off.

        One seen on the same pool comes first, since an embedding server has other routes than a chat server.
        """
        if first := self.reviews.last():
            return first.baseline
        signed = Review.objects.filter(release__state=ReleaseState.SIGNED_OFF).exclude(release__routes=[])
        review = signed.filter(release__sightings__pool__in=self.sightings.values("pool")).first() or signed.first()
        return review.release if review else None

    @cached_property
    def comparison(self) -> Comparison:
        return compare(self.routes, self.baseline.routes if self.baseline else ())


class Sighting(models.Model):
    """One endpoint that ran the release, and what the preflight last read there."""

    release = models.ForeignKey(Release, models.PROTECT, related_name="sightings")
    url = models.CharField(max_length=300)
    staging = models.BooleanField()
    # For a staging endpoint, the pool that is to be upgraded, if one was named.
    pool = models.ForeignKey(Pool, models.PROTECT, null=True, blank=True, related_name="+")
    facts = models.JSONField()
    first_seen_at = models.DateTimeField(default=timezone.now)
    # When a pool's endpoint was found to run it no longer. It is cleared if the release comes back.
    gone_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(
                name="one_sighting", fields=["release", "url", "staging", "pool"], nulls_distinct=False
            ),
            models.CheckConstraint(
                name="production_is_a_pool", condition=models.Q(staging=True) | models.Q(pool__isnull=False)
            ),
        ]

    def __str__(self) -> str:
        return "Staging" if self.staging else str(self.pool)

    @property
    def findings(self) -> list[Finding]:
        """With no pool named, it is held to the standard of a shared one."""
        facts = msgspec.convert(self.facts, EngineFacts)
        found = findings(facts, shared=self.pool.shared if self.pool else True)
        if self.pool and (refusal := self.pool.gateway_refusal(facts.version)):
            found.insert(0, Finding("refused_by_gateway", True, refusal, "Use a later release."))
        return found


class Review(models.Model):
    release = models.ForeignKey(Release, models.PROTECT, related_name="reviews")
    decision = models.CharField(max_length=10, choices=DECISIONS)
    baseline = models.ForeignKey(Release, models.PROTECT, null=True, blank=True, related_name="+")
    reviewer = models.ForeignKey(User, models.PROTECT, related_name="+")
    note = models.TextField(max_length=2000)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return f"Review of {self.release}"
