"""Settles each pool, one stretch of days at a time, by the method that held on those days."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from decimal import Decimal
from fractions import Fraction
from itertools import groupby

from apps.chargeback.allocation import costing
from apps.chargeback.allocation.facts import Period, Plan, PoolFacts, Use
from apps.chargeback.allocation.recovery import recover
from apps.chargeback.allocation.results import Allocation, Charge, PoolAmount
from apps.chargeback.allocation.stretch import Stretch
from apps.chargeback.kinds import Basis, LineKind, Method, PoolLineKind
from apps.chargeback.money import apportion, rounded, total


def allocate(period: Period, pools: Iterable[PoolFacts], uses: Iterable[Use]) -> Allocation:
    """Use outside the period is ignored. A pool that only the logs know has no cost, and a rate card."""
    by_pool: dict[str, list[Use]] = defaultdict(list)
    for use in uses:
        by_pool[use.pool].append(use)
    known = {pool.slug: pool for pool in pools}
    result = Allocation()
    for slug in sorted(known.keys() | by_pool.keys()):
        pool = known.get(slug) or PoolFacts(slug, (), dict.fromkeys(period.hours, Plan()))
        costs, daily = _costs(pool, period)
        result.costs += costs
        cost = total((each.amount for each in costs), period.unit)
        for stretch in _stretches(pool, period, cost, daily, by_pool[slug]):
            charges, unallocated = _SETTLE[stretch.plan.method](stretch)
            result.charges += charges
            result.unallocated += [each for each in unallocated if each.amount]
    return result


def _costs(pool: PoolFacts, period: Period) -> tuple[list[PoolAmount], dict[date, Fraction]]:
    """Each cost is rounded once. Also returns the exact cost of each day."""
    amounts, by_day = [], dict.fromkeys(period.hours, Fraction())
    for cost in pool.costs:
        daily = costing.daily(cost, period)
        for day, part in daily.items():
            by_day[day] += part
        if amount := rounded(costing.as_decimal(sum(daily.values(), Fraction())), period.unit):
            kind = PoolLineKind.ONE_TIME if cost.basis == Basis.ONE_TIME else PoolLineKind.RECURRING
            amounts.append(PoolAmount(pool.slug, kind, amount, cost.name, cost.category))
    return amounts, by_day


def _stretches(
    pool: PoolFacts, period: Period, cost: Decimal, daily: dict[date, Fraction], uses: Sequence[Use]
) -> Iterator[Stretch]:
    runs = [(plan, list(days)) for plan, days in groupby(period.hours, key=pool.plans.__getitem__)]
    weights = {days[0]: costing.as_decimal(sum((daily[day] for day in days), Fraction())) for _, days in runs}
    shares = apportion(cost, weights, period.unit) if cost else dict.fromkeys(weights, cost)
    for plan, days in runs:
        within = [use for use in uses if days[0] <= use.day <= days[-1]]
        hours = {day: period.hours[day] for day in days}
        yield Stretch(pool.slug, plan, hours, period.unit, shares[days[0]], within)


def _rate_card(stretch: Stretch) -> tuple[list[Charge], list[PoolAmount]]:
    charges = stretch.at_rates(stretch.uses, Method.RATE_CARD)
    return charges, [stretch.rest(charges, PoolLineKind.SHORTFALL)]


def _dedicated(stretch: Stretch) -> tuple[list[Charge], list[PoolAmount]]:
    """Its tenant pays the whole cost and nothing for tokens. Anyone else, as on a day of handover, pays the rates."""
    plan = stretch.plan
    charges = stretch.at_rates((use for use in stretch.uses if use.tenant != plan.tenant), Method.RATE_CARD)
    if not plan.tenant:
        return charges, [stretch.rest(charges, PoolLineKind.IDLE)]
    own = stretch.at_rates((use for use in stretch.uses if use.tenant == plan.tenant), Method.DEDICATED)
    charges += [replace(charge, amount=0 * stretch.unit) for charge in own]
    if stretch.cost:
        charges.append(
            Charge(
                tenant=plan.tenant,
                cost_centre=plan.cost_centre,
                pool=stretch.pool,
                kind=LineKind.DEDICATED,
                method=Method.DEDICATED,
                daily=dict.fromkeys(stretch.hours, Decimal(1)),
                price=rounded(stretch.cost / len(stretch.hours), Decimal("0.000001")),
                amount=stretch.cost,
            )
        )
    return charges, [stretch.rest(charges, PoolLineKind.SHORTFALL)]


_SETTLE = {Method.RATE_CARD: _rate_card, Method.COST_RECOVERY: recover, Method.DEDICATED: _dedicated}
