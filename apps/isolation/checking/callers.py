"""The callers of a cache check: a probe key in each party's own cache scope, and the worker itself."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from uuid import uuid4

from django.utils import timezone
from django.views.decorators.debug import sensitive_variables

from apps.gateways.services import probe_keys
from apps.isolation.checking.plan import Party, Plan
from apps.salts.models import CANARY
from apps.tenants.models import CacheMode
from tenancy_gateway.record import Outcome, UsageRecord
from tenancy_gateway.routes import MESSAGES
from tenancy_gateway.rules.headers import PINNED_ENDPOINT
from tenancy_probe.caller import Answer, Caller
from tenancy_probe.shape import RANK_HEADER

CANARY_NAME = "the canary"
# In the usage log, in place of a gateway's name.
WORKER = "_worker"


@dataclass(frozen=True)
class Seat:
    """One row of the matrix. A tenant that keeps its keys or users apart has a second, which must miss the first's."""

    party: Party
    is_second: bool = False

    @property
    def name(self) -> str:
        if self.is_second:
            return f"{self.party.name} (another {'key' if self.party.cache_mode == CacheMode.KEY else 'user'})"
        return CANARY_NAME if self.party.name == CANARY else self.party.name

    @property
    def scope(self) -> str:
        return self.name if self.is_second else self.party.scope

    @property
    def key_holder(self) -> "Seat":
        """Two users of one key differ by nothing but the name that each request gives."""
        return Seat(self.party) if self.party.cache_mode == CacheMode.END_USER else self


@dataclass(frozen=True)
class TenantCaller(Caller):
    names_its_user: bool = False
    through_third_party: bool = False

    def send(self, route: str, model: str, prompt: str, fields: Mapping[str, object]) -> Answer:
        user = {"metadata": {"user_id": self.name}} if route == MESSAGES else {"user": self.name}
        answer = super().send(route, model, prompt, {**user, **fields} if self.names_its_user else fields)
        if self.through_third_party and route == MESSAGES and answer.counts.cached_tokens is None:
            # Such a gateway leaves a count of zero out here. A pass still needs the repeat to bring one.
            return replace(answer, counts=answer.counts._replace(cached_tokens=0))
        return answer


@dataclass(frozen=True)
class EngineCaller(Caller):
    """It goes round the gateway, so it makes the records of its own requests."""

    pool: str = ""
    log: list[UsageRecord] = field(default_factory=list, repr=False)

    def send(self, route: str, model: str, prompt: str, fields: Mapping[str, object]) -> Answer:
        began, answer = timezone.now(), super().send(route, model, prompt, fields)
        if not answer.refusal:
            record = UsageRecord(
                id=uuid4(),
                time=began,
                gateway=WORKER,
                route=route,
                status=answer.status,
                outcome=Outcome.OK,
                duration_ms=answer.ms,
                model=model,
                pool=self.pool,
                input_tokens=answer.counts.prompt_tokens,
                probe=True,
                endpoint=self.base_url.removesuffix("/v1"),
            )
            self.log.append(record)
        return answer


def seats_of(parties: Sequence[Party], judged: Sequence[Party]) -> list[Seat]:
    seconds = [Seat(party, is_second=True) for party in judged if party.cache_mode != CacheMode.TENANT]
    return [*map(Seat, parties), *seconds]


@contextmanager
@sensitive_variables()
def callers_for(plan: Plan, model: str, lifetime: timedelta) -> Iterator[dict[Seat, Caller]]:
    seats = seats_of(plan.seated, plan.judged(model))
    holders = list(dict.fromkeys(seat.key_holder for seat in seats))
    with probe_keys([seat.party.name for seat in holders], plan.pool, model, lifetime=lifetime) as secrets:
        keys = dict(zip(holders, secrets, strict=True))
        yield {
            seat: TenantCaller(
                seat.name,
                plan.url,
                keys[seat.key_holder],
                names_its_user=seat.party.cache_mode == CacheMode.END_USER,
                through_third_party=plan.driver.third_party,
            )
            for seat in seats
        }


def pinned(callers: Mapping[Seat, Caller], url: str, rank: int | None) -> dict[Seat, Caller]:
    headers = {PINNED_ENDPOINT: url} | ({} if rank is None else {RANK_HEADER: str(rank)})
    return {seat: replace(caller, headers=headers) for seat, caller in callers.items()}
