from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.utils import timezone

from apps.accounts.secrets import new_secret
from apps.catalog.models import Pool
from apps.gateways import reconciler
from apps.gateways.drivers import driver_for
from apps.gateways.models import BUILTIN, PROBE_LIFETIME, ProbeKey
from tenancy_gateway.snapshot import key_digest


@contextmanager
def probe_keys(tenants: Sequence[str], pool: Pool, model: str) -> Iterator[list[str]]:
    """A key for each tenant slug, already served by every replica."""
    secrets = [new_secret("sk-") for _ in tenants]
    expires_at = timezone.now() + PROBE_LIFETIME
    keys = ProbeKey.objects.bulk_create(
        ProbeKey(digest=key_digest(secret), tenant=tenant, pool=pool, model=model, expires_at=expires_at)
        for tenant, secret in zip(tenants, secrets, strict=True)
    )
    gateway = pool.gateway_id or BUILTIN
    try:
        reconciler.read_back(reconciler.push(gateway), name=gateway)
        with driver_for(gateway).admitting(secrets, model):
            yield secrets
    finally:
        ProbeKey.objects.filter(pk__in=[key.pk for key in keys]).delete()
        ProbeKey.objects.filter(expires_at__lt=timezone.now()).delete()
