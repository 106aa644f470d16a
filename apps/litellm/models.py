from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.urls import reverse

from apps.catalog.models import Gateway
from apps.tenants.models import Tenant

KIND = "litellm"


class Unadopted(models.TextChoices):
    SALT = "salt", "Serve them on shared pools, each team with a salt of its own"
    REFUSE = "refuse", "Refuse them on our pools"


class LiteLLM(Gateway):
    """A LiteLLM deployment: one or more proxies on one database."""

    audit_type = "gateways.litellm"

    proxies = ArrayField(models.CharField(max_length=300), verbose_name="management URLs")
    master_key_version = models.PositiveIntegerField(default=0)
    # `up` runs its one proxy and writes its config, so it never starts without the plug-in.
    embedded = models.BooleanField(default=False)
    unadopted = models.CharField("teams not yet adopted", max_length=10, choices=Unadopted)

    # How the last full comparison went: of which wanted state, what stopped it, and what it left alone.
    compared_at = models.DateTimeField(null=True, blank=True)
    compared_digest = models.CharField(max_length=64, blank=True)
    comparison_error = models.TextField(blank=True)
    remarks = models.JSONField(default=list, blank=True)
    proxy_reports = models.JSONField(default=list, blank=True)

    class Meta:
        verbose_name = "gateway"

    def save(self, **kwargs: Any) -> None:
        """Leaves the config's state alone, since the reconciler may have moved on since this was loaded."""
        self.kind = KIND
        if LiteLLM.ever_registered.filter(name=self.name).exists():
            own = {field.name for field in self._meta.concrete_fields if not field.primary_key}
            kwargs.setdefault("update_fields", own.difference(self.CONFIG_STATE))
        super().save(**kwargs)

    def get_absolute_url(self) -> str:
        return reverse("litellm", args=[self.name])


class Adoption(models.Model):
    """A team that LiteLLM had before us, or a key with no team, and the request that would make it a tenant."""

    gateway = models.ForeignKey(Gateway, models.PROTECT, related_name="adoptions")
    team_id = models.TextField(blank=True)
    key_digest = models.CharField(max_length=64, blank=True)
    label = models.TextField()
    request_number = models.PositiveBigIntegerField(unique=True)
    # Set once the tenant is live and has taken over the keys.
    tenant = models.OneToOneField(Tenant, models.PROTECT, null=True, blank=True, related_name="+")

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(name="one_adoption", fields=["gateway", "team_id", "key_digest"])]

    def __str__(self) -> str:
        return self.label
