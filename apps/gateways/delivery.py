"""Which gateways a change concerns, and getting it to those. The others are never waited for."""

from collections.abc import Callable, Iterable, Sequence

from django.db.models import Q

from apps.catalog.models import Pool
from apps.common.errors import Unavailable
from apps.gateways import reconciler
from apps.gateways.drivers import driver_for
from apps.gateways.models import BUILTIN, Key, LiteLLM, endpoint_of
from apps.salts.models import SaltVersion
from apps.tenants.models import Grant, Tenant, TenantState


def name_of(litellm: str | None) -> str:
    """For the `gateway_id` of a pool or a key."""
    return litellm or BUILTIN


def in_use() -> list[str]:
    """The built-in gateway counts while it has a pool, or there is no other."""
    names = list(LiteLLM.objects.values_list("name", flat=True))
    return [BUILTIN, *names] if not names or Pool.objects.in_service().filter(gateway=None).exists() else names


def serving(tenants: Sequence[Tenant]) -> list[str]:
    """The gateways that hold these tenants' salts. For one that is offboarded, all in use that ever did."""
    grants = Grant.objects.filter(Q(ended_at=None) | Q(tenant__state=TenantState.OFFBOARDED), tenant__in=tenants)
    keys = Key.objects.active().filter(tenant__in=tenants)
    granted = {name_of(each) for each in grants.values_list("pool__gateway", flat=True)}
    return sorted(granted.intersection(in_use()).union(map(name_of, keys.values_list("gateway", flat=True))))


def endpoints(tenant: Tenant) -> dict[str, str]:
    """Where the tenant can call, or will once it is live, by gateway."""
    grants = list(tenant.grants.current().select_related("pool__gateway"))
    gateways = [grant.pool.gateway for grant in [each for each in grants if each.live_at] or grants]
    # With no grant left, its keys may still work at a LiteLLM that only observes.
    gateways = gateways or [key.gateway for key in tenant.keys.active().select_related("gateway")] or [None]
    return {(gateway.name if gateway else BUILTIN): endpoint_of(gateway) for gateway in gateways}


def publish() -> dict[str, int]:
    """Gives every gateway its snapshot, and returns the versions. It needs only Redis, so no proxy can hold it up."""
    return {name: reconciler.push(name) for name in (BUILTIN, *LiteLLM.objects.values_list("name", flat=True))}


def confirm(
    names: Iterable[str],
    tenants: Sequence[Tenant] | None,
    salts: Sequence[SaltVersion] = (),
    seconds: float | None = None,
) -> str:
    """Returns a note once these gateways serve what they should for these tenants, or with None for all."""

    def confirm_one(name: str) -> str:
        driver = driver_for(name)
        # The snapshot goes first, so that a revocation reaches the plug-in even if the management API is down.
        version = reconciler.push(name)
        if name != BUILTIN:
            driver.settle(tenants)
            # That may have adopted keys.
            version = reconciler.push(name)
        count = len(reconciler.read_back(version, salts, seconds, name))
        where = "" if name == BUILTIN else f" of {name}"
        return f"{count} replica{'' if count == 1 else 's'}{where} confirmed config {version}."

    return " ".join(_try_each(names, confirm_one)) or "No gateway is concerned."


def _try_each(names: Iterable[str], action: Callable[[str], str]) -> list[str]:
    """One gateway's failure does not keep the change from the rest."""
    notes, failures = [], []
    for name in names:
        try:
            notes.append(action(name))
        except Unavailable as error:
            failures.append(str(error) if name == BUILTIN else f"Gateway {name}: {error}")
    if failures:
        raise Unavailable(" ".join(failures))
    return notes
