import calendar
import uuid

from django.core.validators import MaxValueValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from apps.salts.schedule import Window
from apps.tenants.models import SharingGroup, Tenant

# The name that the built-in neighbour of every check has on a gateway. No tenant's slug can look like it.
CANARY = "_canary"
# And the name of the scope from which LiteLLM teams that are not adopted yet get their salts.
UNADOPTED = "_unadopted"


class CacheScope(models.Model):
    """What one salt covers: a tenant, a sharing group, the teams not yet adopted, or else the canary."""

    # Random, so that a Vault path is never reused, even by an installation made again on the same Vault.
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    tenant = models.OneToOneField(Tenant, models.PROTECT, null=True, blank=True, related_name="own_scope")
    group = models.OneToOneField(SharingGroup, models.PROTECT, null=True, blank=True, related_name="scope")
    unadopted = models.BooleanField(default=False)
    # When scheduled rotations may happen, in the billing time zone. No day means any day.
    window_day = models.PositiveSmallIntegerField(null=True, blank=True, choices=enumerate(calendar.day_name))
    window_hour = models.PositiveSmallIntegerField(default=2, validators=[MaxValueValidator(23)])
    # Set when the owners are given notice.
    rotates_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        constraints = [
            models.CheckConstraint(name="scope_covers_one_thing", condition=Q(tenant=None) | Q(group=None)),
            models.UniqueConstraint(name="one_canary", fields=["tenant", "group", "unadopted"], nulls_distinct=False),
        ]

    def __str__(self) -> str:
        return str(self.tenant or self.group or ("Teams not yet adopted" if self.unadopted else "Canary"))

    @property
    def tenant_slug(self) -> str:
        return self.tenant.slug if self.tenant else ""

    @property
    def job_subject(self) -> str:
        if self.group:
            return f"sharing group {self.group.pk}"
        return self.tenant.job_subject if self.tenant else "canary"

    @property
    def window(self) -> Window:
        return Window(self.window_hour, self.window_day, timezone.get_default_timezone())

    def tenants(self) -> models.QuerySet[Tenant]:
        if self.group:
            return Tenant.objects.filter(pk__in=self.group.sharers.active().values("tenant"))
        return Tenant.objects.filter(own_scope=self)


class SaltState(models.TextChoices):
    PENDING = "pending"
    IN_USE = "in_use"
    RETIRED = "retired"
    DESTROYED = "destroyed"


class SaltVersion(models.Model):
    """The record of one salt, from the request for it to its destruction. It never holds the salt."""

    # Written into Vault beside the salt, so that a retry can tell whether its write landed.
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    scope = models.ForeignKey(CacheScope, models.PROTECT, related_name="versions")
    # Vault's version number, once it is written.
    number = models.PositiveIntegerField(null=True)
    state = models.CharField(max_length=10, choices=SaltState, default=SaltState.PENDING)
    requested_by = models.TextField()
    reason = models.TextField(max_length=2000)
    ticket = models.CharField(max_length=100, blank=True)
    # Those made before it was written, which it serves too. Each has the three fields above.
    further_requests = models.JSONField(default=list, blank=True)
    requested_at = models.DateTimeField(default=timezone.now)
    written_at = models.DateTimeField(null=True)
    destroyed_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-requested_at"]
        constraints = [
            models.UniqueConstraint(name="one_row_a_salt", fields=["scope", "number"]),
            models.UniqueConstraint(
                name="one_salt_pending_and_one_in_use",
                fields=["scope", "state"],
                condition=Q(state__in=[SaltState.PENDING, SaltState.IN_USE]),
            ),
        ]

    def __str__(self) -> str:
        return f"Salt {self.number} of {self.scope}" if self.number else f"Next salt of {self.scope}"
