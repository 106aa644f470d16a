from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from django.utils import timezone
from django.views.decorators.debug import sensitive_variables

from apps.accounts.secrets import new_secret
from apps.catalog.models import Pool
from apps.gateways import reconciler
from apps.gateways.delivery import name_of
from apps.gateways.drivers import driver_for
from apps.gateways.models import PROBE_LIFETIME, ProbeKey
from tenancy_gateway.snapshot import key_digest


@contextmanager
def probe_keys(
    tenants: Sequence[str],
    pool: Pool,
    model: str,
    *,
    requests_per_minute: int | None = None,
    lifetime: timedelta = PROBE_LIFETIME,
) -> Iterator[list[str]]:
    """A key for each tenant slug, already served by every replica."""
    secrets = [new_secret("sk-") for _ in tenants]
    terms = {"pool": pool, "model": model, "requests_per_minute": requests_per_minute}
    keys = ProbeKey.objects.bulk_create(
        ProbeKey(digest=key_digest(secret), tenant=tenant, expires_at=timezone.now() + lifetime, **terms)
        for tenant, secret in zip(tenants, secrets, strict=True)
    )
    try:
        _apply(pool)
        with driver_for(name_of(pool.gateway_id)).admitting(secrets, model, lifetime):
            yield secrets
    finally:
        ProbeKey.objects.filter(pk__in=[key.pk for key in keys]).delete()
        ProbeKey.objects.filter(expires_at__lt=timezone.now()).delete()


@sensitive_variables()
def revoke_probe_key(secret: str, pool: Pool) -> None:
    """By the snapshot alone, which is also the first that a gateway hears of a tenant's revocation."""
    ProbeKey.objects.filter(pk=key_digest(secret)).update(revoked=True)
    _apply(pool)


def _apply(pool: Pool) -> None:
    gateway = name_of(pool.gateway_id)
    reconciler.read_back(reconciler.push(gateway), name=gateway)
