import secrets
from datetime import timedelta

from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import User
from apps.catalog.models import Pool, validate_slug
from apps.tenants.models import Limited, Tenant

BUILTIN = "builtin"
# Probe keys are deleted after the check. This bounds the life of those whose worker was killed.
PROBE_LIFETIME = timedelta(minutes=30)
NOT_RELEASED = "This installation was restored from a backup, and waits for an administrator to release it."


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
        return cls.named(BUILTIN)

    @classmethod
    def named(cls, name: str) -> "Gateway":
        return cls.objects.get_or_create(name=name)[0]


class Unadopted(models.TextChoices):
    SALT = "salt", "Serve them on shared pools, each team with a salt of its own"
    REFUSE = "refuse", "Refuse them on our pools"


class Registered(models.Manager["LiteLLM"]):
    def get_queryset(self) -> models.QuerySet["LiteLLM"]:
        return super().get_queryset().filter(unregistered_at=None)


class LiteLLM(models.Model):
    """A LiteLLM deployment: one or more proxies on one database. Its `Gateway` row has the same name."""

    name = models.CharField(max_length=50, primary_key=True, validators=[validate_slug])
    proxies = ArrayField(models.CharField(max_length=300), verbose_name="management URLs")
    url = models.CharField("tenants' URL", max_length=300)
    # The same endpoint as workers reach it for checks, where that differs.
    internal_url = models.CharField("URL for checks", max_length=300, blank=True)
    master_key_version = models.PositiveIntegerField(default=0)
    # `up` runs its one proxy and writes its config, so it never starts without the plug-in.
    embedded = models.BooleanField(default=False)
    observe_only = models.BooleanField(default=False)
    unadopted = models.CharField("teams not yet adopted", max_length=10, choices=Unadopted)

    # How the last full comparison went: of which wanted state, what stopped it, and what it left alone.
    compared_at = models.DateTimeField(null=True, blank=True)
    compared_digest = models.CharField(max_length=64, blank=True)
    error = models.TextField(blank=True)
    remarks = models.JSONField(default=list, blank=True)
    proxy_reports = models.JSONField(default=list, blank=True)
    # The row stays, since keys refer to it. Registering the name again overwrites it.
    unregistered_at = models.DateTimeField(null=True, blank=True)

    objects = Registered()
    ever_registered = models.Manager()  # noqa: DJ012 (the first manager is the default)

    class Meta:
        ordering = ["name"]
        verbose_name = "gateway"

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("litellm", args=[self.name])

    @property
    def job_subject(self) -> str:
        return f"gateway {self.name}"


def endpoint_of(gateway: LiteLLM | None) -> str:
    """What tenants call. None is the built-in gateway."""
    return gateway.url if gateway else settings.GATEWAY_URL


def internal_endpoint_of(gateway: LiteLLM | None) -> str:
    return gateway.internal_url or gateway.url if gateway else settings.INTERNAL_GATEWAY_URL


class Adoption(models.Model):
    """A team that LiteLLM had before us, or a key with no team, and the request that would make it a tenant."""

    gateway = models.ForeignKey(LiteLLM, models.PROTECT, related_name="adoptions")
    team_id = models.TextField(blank=True)
    key_digest = models.CharField(max_length=64, blank=True)
    label = models.TextField()
    request_number = models.PositiveBigIntegerField(unique=True)
    # Set once the tenant is live and has taken over the keys.
    tenant = models.OneToOneField(Tenant, models.PROTECT, null=True, blank=True, related_name="+")

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(name="adopted_once", fields=["gateway", "team_id", "key_digest"])]

    def __str__(self) -> str:
        return self.label


def new_key_id() -> str:
    return f"key-{secrets.token_hex(6)}"


class KeyQuerySet(models.QuerySet["Key"]):
    def active(self) -> "KeyQuerySet":
        return self.filter(revoked_at=None, pending=False, expires_at__gt=timezone.now())

    def undeleted(self) -> "KeyQuerySet":
        """Revoked here, but not yet seen to be gone from LiteLLM."""
        return self.filter(revoked_at__isnull=False, pending=False, gone_at=None)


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
    # The first key of a chain of rotations, if this is a later one. They all count against the same limits.
    lineage = models.CharField(max_length=20, blank=True)
    # The one gateway where it works. None is the built-in one, to which the fields after this do not apply.
    gateway = models.ForeignKey(LiteLLM, models.PROTECT, null=True, blank=True, related_name="keys")
    # LiteLLM has not been seen to hold it yet, so its text has been shown to nobody.
    pending = models.BooleanField(default=False)
    adopted = models.BooleanField(default=False)
    # When it was found missing from LiteLLM: deleted by us once it had ended, or by hand before that.
    gone_at = models.DateTimeField(null=True, blank=True)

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
            return ("void" if self.pending else "revoked") if self.revoked_at else "expired"
        if self.pending:
            return "pending"
        if self.replaced_by_id:
            return "being replaced"
        return "needs reissue" if self.gone_at else "active"


class ProbeKey(models.Model):
    """A check's short-lived key, in a tenant's own cache scope or the canary's."""

    digest = models.CharField(max_length=64, primary_key=True)
    tenant = models.CharField(max_length=50)
    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+")
    model = models.CharField(max_length=200)
    expires_at = models.DateTimeField()
    # For the access check. The tenant's own limits never apply to a probe.
    requests_per_minute = models.PositiveIntegerField(null=True)
    revoked = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"Probe key of {self.tenant}"


class KeyHold(models.Model):
    """A restored installation serves no key and sends nothing outside, since it knows of no change after its backup.

    Each way into it asks: the portal's middleware, the workers' `paused`, and `ServiceCommand`.
    """

    backup_made_at = models.DateTimeField()
    restored_at = models.DateTimeField(default=timezone.now)
    confirmed_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return f"Restore of the backup of {self.backup_made_at:%Y-%m-%d %H:%M} UTC"

    @classmethod
    def in_force(cls) -> "KeyHold | None":
        return cls.objects.filter(confirmed_at=None).last()
