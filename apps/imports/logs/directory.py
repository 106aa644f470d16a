"""Puts a log's teams, keys and models into our names, and finds the pool that prices a call."""

import hashlib
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from apps.catalog.models import Pool
from apps.imports.logs.formats import LoggedCall
from apps.imports.models import Alias
from apps.tenants.models import Grant, Tenant
from apps.usage.totals import ANSWERED
from tenancy_gateway.record import UsageRecord

NO_TEAM = "(no team)"
# Of the teams that we make in a LiteLLM, before the slug.
PUSHED_TEAM_PREFIX = "tenancy-"


class _Key(NamedTuple):
    id: str
    tenant: str


class _Grant(NamedTuple):
    model: str
    pool: str
    since: datetime


class Directory:
    """As things stand when it is made, in a fixed number of queries."""

    def __init__(self) -> None:
        aliases = Alias.objects.values_list("name", "tenant__slug")
        self._tenants = {name: slug or "" for name, slug in aliases}
        self._keys: dict[str, _Key] = {}
        for slug, key_id, digest in Tenant.objects.values_list("slug", "keys__id", "keys__digest"):
            self._tenants.setdefault(slug, slug)
            if key_id:
                self._keys[digest] = self._keys[hashlib.sha256(key_id.encode()).hexdigest()] = _Key(key_id, slug)
        self._grants: dict[str, list[_Grant]] = defaultdict(list)
        grants = Grant.objects.order_by("live_at")
        for slug, model, pool, since in grants.values_list("tenant__slug", "model__name", "pool__slug", "live_at"):
            if since:
                self._grants[slug].append(_Grant(model, pool, since))
        self._pools: dict[str, set[str]] = defaultdict(set)
        for model, pool in Pool.objects.values_list("served_models__name", "slug"):
            self._pools[model].add(pool)

    def resolve(self, call: LoggedCall) -> UsageRecord | None:
        """None while its tenant is unknown."""
        record = call.record
        if call.complete and (record.probe or not record.tenant):
            return record
        key = self._keys.get(call.key_digest)
        tenant = self.tenant_named(team_of(call))
        if tenant is None:
            tenant = key.tenant if key else self.tenant_named(call.label)
        if tenant is None:
            if record.tenant or record.outcome in ANSWERED:
                return None
            # Refused before the gateway knew who called.
            tenant = ""
        if call.complete:
            return replace(record, tenant=tenant, pool=record.pool or self._pool_if_answered(tenant, record))
        return replace(
            record,
            tenant=tenant,
            key=key.id if key else call.key_digest[:12],
            pool=record.pool or self._pool(tenant, record),
        )

    def tenant_named(self, name: str) -> str | None:
        """Empty for a name whose calls count as nobody's."""
        spellings = (name, name.lower(), name.removeprefix(PUSHED_TEAM_PREFIX))
        return next((self._tenants[each] for each in spellings if each in self._tenants), None)

    def _pool_if_answered(self, tenant: str, record: UsageRecord) -> str:
        return self._pool(tenant, record) if record.outcome in ANSWERED and record.model else ""

    def _pool(self, tenant: str, record: UsageRecord) -> str:
        grants = self._grants.get(tenant, [])
        if of_model := [grant for grant in grants if grant.model == record.model]:
            # A log may be older than any grant.
            return next((grant for grant in reversed(of_model) if grant.since <= record.time), of_model[0]).pool
        pools = self._pools.get(record.model, set()) if record.model else {grant.pool for grant in grants}
        return next(iter(pools)) if len(pools) == 1 else ""


def team_of(call: LoggedCall) -> str:
    """The name under which it waits. A key with no team is a team of its own."""
    return call.record.tenant or (f"key {call.key_digest[:12]}" if call.key_digest else NO_TEAM)
