from collections import defaultdict

from apps.catalog.models import Endpoint, Pool
from apps.operations.releases.models import Release, ReleaseState, fingerprint_of


def in_production() -> dict[str, list[Pool]]:
    """The pools that run each release now, by its fingerprint. It does not wait for the release to be noticed."""
    pools: dict[str, dict[Pool, None]] = defaultdict(dict)
    for endpoint in Endpoint.objects.select_related("pool"):
        pools[fingerprint_of(endpoint.engine)][endpoint.pool] = None
    return {fingerprint: list(found) for fingerprint, found in pools.items()}


def uncovered_pools() -> list[Pool]:
    """Those with a replica whose version and routes nobody has signed off."""
    signed = set(Release.objects.filter(state=ReleaseState.SIGNED_OFF).values_list("fingerprint", flat=True))
    return list(dict.fromkeys(pool for key, pools in in_production().items() if key not in signed for pool in pools))
