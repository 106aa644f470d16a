from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from apps.chargeback.allocation.facts import PerToken, Plan, Use
from apps.chargeback.allocation.results import Charge, PoolAmount
from apps.chargeback.kinds import TOKEN_KINDS, Method, PoolLineKind
from apps.chargeback.money import MILLION, rounded, total


@dataclass(frozen=True)
class Stretch:
    """Days in a row on which a pool was charged in one way, with their cost and their use."""

    pool: str
    plan: Plan
    hours: Mapping[date, Decimal]
    unit: Decimal
    cost: Decimal
    uses: Sequence[Use]

    def at_rates(self, uses: Iterable[Use], method: Method) -> list[Charge]:
        """A line for each tenant, cost centre, model, rate and kind of token, each rounded once."""
        groups: dict[tuple[str, str, str, PerToken | None], list[Use]] = defaultdict(list)
        for use in uses:
            if use.tenant:
                groups[use.tenant, use.cost_centre, use.model, use.prices].append(use)
        charges = []
        for (tenant, cost_centre, model, prices), group in groups.items():
            for place, kind in enumerate(TOKEN_KINDS):
                daily: dict[date, Decimal] = defaultdict(Decimal)
                for use in group:
                    if tokens := use.tokens[place]:
                        daily[use.day] += tokens
                if not daily:
                    continue
                price = prices[place] if prices else None
                exact = sum(daily.values(), Decimal(0)) * (price or 0) / MILLION
                charges.append(
                    Charge(
                        tenant=tenant,
                        cost_centre=cost_centre,
                        pool=self.pool,
                        model=model,
                        kind=kind,
                        method=method,
                        daily=dict(daily),
                        price=price,
                        amount=rounded(exact, self.unit),
                        at_rates=exact,
                    )
                )
        return charges

    def rest(self, charges: Iterable[Charge], kind: PoolLineKind) -> PoolAmount:
        """What these charges leave of the cost. It is negative where they bring in more."""
        return PoolAmount(self.pool, kind, self.cost - total((charge.amount for charge in charges), self.unit))
