"""Cost recovery: a pool's cost is split by weighted use."""

from collections import defaultdict
from datetime import date
from decimal import Decimal
from operator import mul

from apps.chargeback.allocation.results import Charge, PoolAmount
from apps.chargeback.allocation.stretch import Stretch
from apps.chargeback.kinds import Idle, LineKind, Method, PoolLineKind
from apps.chargeback.money import MILLION, apportion, rounded, share_down, total

# A tenant, a cost centre and a model.
_Payer = tuple[str, str, str]


def recover(stretch: Stretch) -> tuple[list[Charge], list[PoolAmount]]:
    """Tokens are charged at the provisional rates, and a true-up brings each payer to its share of the cost.

    Unattributed use takes its share too, which stays with the platform and so raises nobody's bill.
    """
    daily = _weighted_use(stretch)
    used = {payer: sum(days.values(), Decimal(0)) for payer, days in daily.items()}
    shares, idle = _shares(stretch, used)

    charges = stretch.at_rates(stretch.uses, Method.COST_RECOVERY)
    provisional: dict[_Payer, Decimal] = defaultdict(Decimal)
    for charge in charges:
        provisional[charge.tenant, charge.cost_centre, charge.model] += charge.amount
    weights = "Weights: input {:f}, cached {:f}, output {:f}.".format(*(w.normalize() for w in stretch.plan.weights))
    for payer, share in shares.items():
        tenant, cost_centre, model = payer
        if tenant:
            charges.append(
                Charge(
                    tenant=tenant,
                    cost_centre=cost_centre,
                    pool=stretch.pool,
                    model=model,
                    kind=LineKind.TRUE_UP,
                    method=Method.COST_RECOVERY,
                    daily=daily[payer],
                    price=rounded(share * MILLION / used[payer], Decimal("0.000001")) if used[payer] else None,
                    amount=share - provisional[payer],
                    idle=idle.get(payer, Decimal(0)),
                    note=weights,
                )
            )

    unattributed = total((share for (tenant, _, _), share in shares.items() if not tenant), stretch.unit)
    return charges, [
        PoolAmount(stretch.pool, PoolLineKind.UNATTRIBUTED, unattributed),
        PoolAmount(stretch.pool, PoolLineKind.IDLE, stretch.cost - total(shares.values(), stretch.unit)),
    ]


def _weighted_use(stretch: Stretch) -> dict[_Payer, dict[date, Decimal]]:
    daily: dict[_Payer, dict[date, Decimal]] = defaultdict(dict)
    for use in stretch.uses:
        if any(use.tokens):
            days = daily[use.tenant, use.cost_centre, use.model]
            days[use.day] = days.get(use.day, Decimal(0)) + sum(map(mul, use.tokens, stretch.plan.weights))
    return daily


def _shares(stretch: Stretch, used: dict[_Payer, Decimal]) -> tuple[dict[_Payer, Decimal], dict[_Payer, Decimal]]:
    """Each payer's share of the cost, and how much of that share is idle capacity."""
    cost, unit, all_use = stretch.cost, stretch.unit, sum(used.values())
    capacity = stretch.plan.capacity * MILLION * sum(stretch.hours.values())
    if not all_use:
        return dict.fromkeys(used, 0 * unit), {}
    if all_use >= capacity:
        return apportion(cost, used, unit), {}
    if stretch.plan.idle == Idle.KEPT:
        # The platform takes the remainders too, so that no share depends on a neighbour, even by a cent.
        return {payer: share_down(cost, use, capacity, unit) for payer, use in used.items()}, {}
    idle = rounded(cost * (capacity - all_use) / capacity, unit)
    return apportion(cost, used, unit), apportion(idle, used, unit)
