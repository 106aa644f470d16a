from datetime import datetime, timedelta
from functools import cached_property

import msgspec
from django.db import models
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import User
from apps.catalog.models import Pool
from apps.common.permissions import Permission
from tenancy_probe.network import Vantage
from tenancy_probe.verdict import CheckResult, Verdict

PROBE_MAX_AGE = timedelta(days=90)
TOKEN_LIFETIME = timedelta(minutes=30)
VANTAGES = {Vantage.TENANT.value: "a tenant-side host", Vantage.MONITORING.value: "a monitoring host"}


class InterNodeAddress(models.Model):
    """Where a pool's processes talk to each other, with no authentication."""

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="inter_node_addresses")
    address = models.CharField(max_length=300)

    class Meta:
        ordering = ["address"]
        constraints = [models.UniqueConstraint(name="one_inter_node_address", fields=["pool", "address"])]

    def __str__(self) -> str:
        return self.address


def addresses_to_try(pool: Pool, vantage: str) -> list[str]:
    engines = [endpoint.url for endpoint in pool.endpoints.all()]
    return [*engines, *map(str, pool.inter_node_addresses.all())] if vantage == Vantage.TENANT else engines


class ProbeToken(models.Model):
    """Good for one pool's addresses and one upload, so that no API token need go to a tenant-side host."""

    digest = models.CharField(max_length=64, unique=True)
    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+")
    vantage = models.CharField(max_length=10, choices=VANTAGES)
    issued_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"Probe token for {self.pool}"

    @property
    def works(self) -> bool:
        issuer = self.issued_by
        in_date = self.expires_at > timezone.now() and not self.pool.retired_at
        return in_date and issuer.is_active and issuer.can(Permission.MANAGE_POOLS)


class NetworkProbe(models.Model):
    """What one host saw of a pool's addresses, and what the portal made of it."""

    pool = models.ForeignKey(Pool, models.PROTECT, related_name="network_probes")
    vantage = models.CharField(max_length=10, choices=VANTAGES)
    # As the host names itself. That it stands where tenants do is the word of `run_by`.
    host = models.CharField(max_length=255)
    run_by = models.ForeignKey(User, models.PROTECT, related_name="+")
    verdict = models.CharField(max_length=12, choices=[(verdict.value, verdict.title()) for verdict in Verdict])
    observations = models.JSONField()
    # A `CheckResult` for each address, named by it.
    findings = models.JSONField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return f"Network probe {self.pk} of {self.pool}"

    def get_absolute_url(self) -> str:
        return reverse("network-probe", args=[self.pool.slug, self.pk])

    @cached_property
    def results(self) -> list[CheckResult]:
        return msgspec.convert(self.findings, list[CheckResult])

    @property
    def worst(self) -> CheckResult:
        return next(result for result in self.results if result.verdict == self.verdict)

    @property
    def good_until(self) -> datetime:
        return self.created_at + PROBE_MAX_AGE

    @property
    def why_out_of_date(self) -> str:
        if {result.name for result in self.results} != set(addresses_to_try(self.pool, self.vantage)):
            return "The pool's addresses have changed since."
        return f"It is more than {PROBE_MAX_AGE.days} days old." if self.good_until <= timezone.now() else ""
