"""Computes the teams and keys that a LiteLLM should have, in a fixed number of queries."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

import msgspec
from django.db.models import QuerySet

from apps.catalog.models import ServedModel
from apps.common.locks import serial
from apps.gateways.drivers.litellm.diff import Standing, Wanted, WantedKey, WantedTeam
from apps.gateways.models import Key, LiteLLM
from apps.tenants.models import Grant, Tenant
from apps.usage.importing.directory import PUSHED_TEAM_PREFIX
from tenancy_gateway.litellm import bundle
from tenancy_gateway.snapshot import PoolConfig


@serial()
def wanted_state(gateway: LiteLLM, tenants: Sequence[Tenant] | None = None) -> Wanted:
    grants, keys = Grant.objects.filter(pool__gateway=gateway), gateway.keys.select_related("tenant")
    if tenants is not None:
        grants, keys = grants.filter(tenant__in=tenants), keys.filter(tenant__in=tenants)
    imported = dict(gateway.adoptions.exclude(team_id="").values_list("request_number", "team_id"))
    approved = Grant.objects.filter(request_number__in=imported).values_list("tenant__slug", "request_number")
    adopted = {slug: imported[number] for slug, number in approved}

    def team_of(slug: str) -> str:
        return adopted.get(slug, PUSHED_TEAM_PREFIX + slug)

    # A tenant has a team from its first live grant on. One that is being adopted is left alone until all are live.
    done = gateway.adoptions.exclude(tenant=None).values("tenant")
    unready = grants.verifying().filter(tenant__slug__in=adopted).exclude(tenant__in=done).values("tenant")
    opened = grants.exclude(live_at=None).exclude(tenant__in=unready)
    models: dict[str, set[str]] = defaultdict(set)
    # LiteLLM itself then refuses these, with or without the plug-in.
    pools = gateway.pools.in_service().with_engines()
    closed = {pool.pk for pool in pools if pool.unguarded or pool.takes_litellms_key}
    for slug, model, pool, ended_at in opened.values_list("tenant__slug", "model__name", "pool", "ended_at"):
        models[slug].update([] if ended_at or pool in closed else [model])
    return Wanted(
        pool_models=tuple(pool_models(gateway).values_list("name", flat=True)),
        routes=tuple(allowed_routes(gateway)),
        teams={team_of(slug): WantedTeam(slug, tuple(sorted(models[slug])), slug in adopted) for slug in models},
        keys={
            key.digest: WantedKey(f"{key} of {key.tenant.slug}", team_of(key.tenant.slug), _standing(key), key.adopted)
            for key in keys
        },
    )


def pool_models(gateway: LiteLLM) -> QuerySet[ServedModel]:
    return ServedModel.objects.filter(pools__gateway=gateway).distinct()


def allowed_routes(gateway: LiteLLM) -> list[str]:
    """The same for every key. The plug-in closes a route for the pools on which it is unsafe."""
    return bundle.allowed_routes(PoolConfig((), pool.shared, "") for pool in gateway.pools.in_service())


def fingerprint(wanted: Wanted) -> str:
    return hashlib.sha256(msgspec.json.encode(wanted, order="deterministic")).hexdigest()


def _standing(key: Key) -> Standing:
    if not key.usable:
        return Standing.ENDED
    return Standing.PENDING if key.pending else Standing.ACTIVE
