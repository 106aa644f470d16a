import secrets

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.utils import timezone

from apps.accounts.models import User
from apps.catalog.models import Pool
from apps.tenants.models import Limited, Tenant

BUILTIN = "builtin"


class Gateway(models.Model):
    """What a gateway should serve, and how the last push went."""

    name = models.CharField(max_length=50, primary_key=True)
    wanted_version = models.PositiveBigIntegerField(default=0)
    wanted_digest = models.CharField(max_length=64, blank=True)
    published_version = models.PositiveBigIntegerField(default=0)
    reconciled_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)
    # Fingerprints of the Vault credentials that its replicas have used.
    vault_roles = ArrayField(models.CharField(max_length=64), default=list)

    def __str__(self) -> str:
        return f"Gateway {self.name}"

    @classmethod
    def builtin(cls) -> "Gateway":
        return cls.objects.get_or_create(name=BUILTIN)[0]


def new_key_id() -> str:
    return f"key-{secrets.token_hex(6)}"


class KeyQuerySet(models.QuerySet["Key"]):
    def active(self) -> "KeyQuerySet":
        return self.filter(revoked_at=None, expires_at__gt=timezone.now())


class Key(Limited):
    """A tenant's key to the gateway. Its limits apply on top of the tenant's."""

    # Logs name the key by it.
    id = models.CharField(max_length=20, primary_key=True, default=new_key_id)
    tenant = models.ForeignKey(Tenant, models.PROTECT, related_name="keys")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True)
    last_four = models.CharField(max_length=4)
    created_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    revoked_at = models.DateTimeField(null=True, blank=True)
    replaced_by = models.OneToOneField("self", models.PROTECT, null=True, blank=True, related_name="replaces")

    objects = KeyQuerySet.as_manager()

    class Meta:
        ordering = ["-created_at"]
        indexes = [models.Index(name="key_not_revoked", fields=["expires_at"], condition=Q(revoked_at=None))]

    def __str__(self) -> str:
        return f"{self.name} (…{self.last_four})"

    @property
    def usable(self) -> bool:
        return self.revoked_at is None and self.expires_at > timezone.now()

    @property
    def state(self) -> str:
        if not self.usable:
            return "revoked" if self.revoked_at else "expired"
        return "being replaced" if self.replaced_by_id else "active"


class ProbeKey(models.Model):
    """A check's short-lived key, in a tenant's own cache scope or the canary's."""

    digest = models.CharField(max_length=64, primary_key=True)
    tenant = models.CharField(max_length=50)
    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+")
    model = models.CharField(max_length=200)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"Probe key of {self.tenant}"
