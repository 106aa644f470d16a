from django.db import models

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
            models.CheckConstraint(
                name="separation_is_ordered", condition=models.Q(first__lt=models.F("second"))
            ),
            models.UniqueConstraint(name="one_separation_a_pair", fields=["first", "second"]),
        ]

    def __str__(self) -> str:
        return f"{self.first} and {self.second}"
