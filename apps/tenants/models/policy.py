from django.db import models
from django.utils import timezone

from apps.accounts.models import User
from apps.tenants.models.tenants import Tenant


class SeparationKind(models.TextChoices):
    CACHE = "cache", "Never share a cache"
    PROCESS = "process", "Never share a process"


class Separation(models.Model):
    """Two tenants that security keeps apart. Never sharing a process includes never sharing a cache."""

    first = models.ForeignKey(Tenant, models.PROTECT, related_name="+")
    second = models.ForeignKey(Tenant, models.PROTECT, related_name="+")
    kind = models.CharField(max_length=10, choices=SeparationKind)
    reason = models.TextField(max_length=2000)

    class Meta:
        constraints = [
            models.CheckConstraint(name="separation_is_ordered", condition=models.Q(first__lt=models.F("second"))),
            models.UniqueConstraint(name="one_separation_a_pair", fields=["first", "second"]),
        ]

    def __str__(self) -> str:
        return f"{self.first} and {self.second}"


class PolicyException(models.Model):
    """Security's leave, until a date, for one breach to stand. It never admits anything new."""

    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="exceptions")
    # Identifies the breach: see apps.tenants.breaches.
    breach = models.CharField(max_length=64)
    description = models.TextField()
    until = models.DateField()
    reason = models.TextField(max_length=2000)
    granted_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    withdrawn_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"Exception for {self.tenant} until {self.until}"
