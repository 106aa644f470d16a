from collections import defaultdict
from dataclasses import replace
from datetime import UTC, date, timedelta
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from apps.chargeback.allocation import ChargingPlan, DatedCost, Days, PoolFacts, Use, allocate
from apps.chargeback.choices import Basis, Idle, LineKind, Method, PoolLineKind
from apps.chargeback.money import apportion, unit_of
from apps.usage import clock

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=80)
briefly = settings(seeded, max_examples=40)
CENT = Decimal("0.01")
PRICES = (Decimal(1), Decimal("0.1"), Decimal(4))
# A leap month, a short one, and clock changes in both directions.
MONTHS = [date(2024, 2, 1), date(2023, 2, 1), date(2024, 3, 1), date(2024, 10, 1)]
ZONES = [UTC, ZoneInfo("Europe/Berlin"), ZoneInfo("Australia/Lord_Howe")]


def month(first=date(2024, 4, 1), zone=UTC, unit=CENT):
    return Days.between(first, clock.month_days(first)[1] - clock.DAY, zone, unit)


def pool(period, *costs, plan=None):
    return PoolFacts("p", costs, dict.fromkeys(period.hours, plan or ChargingPlan()))


def monthly(amount="1000"):
    return DatedCost("GPUs", Basis.MONTHLY, Decimal(amount), date(2020, 1, 1))


def use(tenant, millions, day=date(2024, 4, 2)):
    return Use(tenant, "", "p", "m", day, (millions * 10**6, 0, 0), PRICES)


def paid(allocation):
    found = defaultdict(Decimal)
    for charge in allocation.charges:
        found[charge.tenant] += charge.amount
    return found


def amounts(most, places):
    return st.integers(0, most * 10**places).map(lambda number: Decimal(number).scaleb(-places))


@st.composite
def scenes(draw, methods=tuple(Method), idles=tuple(Idle)):
    first = draw(st.sampled_from(MONTHS))
    unit = unit_of(draw(st.sampled_from(["USD", "JPY", "KWD"])))
    period = month(first + timedelta(draw(st.sampled_from([0, 0, 9, 27]))), draw(st.sampled_from(ZONES)), unit)
    day, nearby = st.sampled_from(list(period.hours)), st.integers(-70, 35).map(lambda n: first + timedelta(n))
    triple = st.tuples(amounts(20, 3), amounts(2, 3), amounts(50, 3))
    costs = st.builds(
        DatedCost,
        name=st.just("Cost"),
        basis=st.sampled_from(Basis),
        amount=amounts(50_000, 4),
        starts_on=nearby,
        ends_on=st.none() | nearby,
        accelerators=st.integers(1, 16),
        months=st.integers(1, 7),
    )
    plans = st.builds(
        ChargingPlan,
        method=st.sampled_from(methods),
        idle=st.sampled_from(idles),
        capacity=st.sampled_from([Decimal("0.001"), Decimal(7), Decimal(5000)]),
        weights=triple,
        tenant=st.sampled_from(["", "a", "b"]),
    )
    pools = []
    for slug in ("p", "q")[: draw(st.integers(1, 2))]:
        before, after, change = draw(plans), draw(plans), draw(day)
        by_day = {each: before if each < change else after for each in period.hours}
        pools.append(PoolFacts(slug, draw(st.lists(costs, min_size=1, max_size=3)), by_day))
    tokens = st.integers(0, 10**10)
    uses = st.builds(
        Use,
        tenant=st.sampled_from(draw(st.sampled_from([["a"], ["a", "b", "c", ""]]))),
        cost_centre=st.sampled_from(["x", "y"]),
        pool=st.sampled_from(["p", "p", "q"]),
        model=st.sampled_from(["m", "n"]),
        day=day,
        tokens=st.tuples(tokens, tokens, tokens),
        prices=st.none() | triple,
    )
    return period, pools, draw(st.lists(uses, max_size=8))


def recovering(idle, capacity=1):
    return ChargingPlan(Method.COST_RECOVERY, idle, Decimal(capacity))


@seeded
@given(scenes())
@example((month(), [pool(month(), monthly(), plan=recovering(Idle.SPREAD))], []))
def test_each_pools_charges_and_what_is_unallocated_equal_its_costs_in_whole_units(scene):
    period, pools, uses = scene

    result = allocate(period, pools, uses)

    parts = [*result.charges, *result.unallocated]
    for slug in "pq":
        costs = sum(each.amount for each in result.costs if each.pool == slug)
        assert sum(each.amount for each in parts if each.pool == slug) == costs
    assert {each.amount.as_tuple().exponent for each in parts + result.costs} <= {period.unit.as_tuple().exponent}
    billed = sum(each.quantity for each in result.charges if each.kind in ("input", "cached", "output"))
    assert billed == sum(sum(each.tokens) for each in uses if each.tenant)
    assert paid(allocate(period, pools[::-1], uses[::-1])) == paid(result)


@briefly
@given(scenes(methods=[Method.COST_RECOVERY]))
def test_cost_recovery_never_brings_in_more_than_the_cost_or_pays_a_tenant(scene):
    period, pools, uses = scene

    result = allocate(period, pools, [each for each in uses if each.pool in {pool.slug for pool in pools}])

    assert all(each.amount > 0 and each.kind != PoolLineKind.SHORTFALL for each in result.unallocated)
    assert all(amount >= 0 for amount in paid(result).values())


@briefly
@given(scenes(idles=[Idle.KEPT]))
def test_unless_idle_capacity_is_spread_or_gone_a_tenants_lines_do_not_depend_on_its_neighbours(scene):
    period, pools, uses = scene
    roomy = [
        replace(p, plans={d: replace(plan, capacity=Decimal(10**7)) for d, plan in p.plans.items()}) for p in pools
    ]

    def own(uses):
        return [charge for charge in allocate(period, roomy, uses).charges if charge.tenant == "a"]

    assert own(uses) == own([each for each in uses if each.tenant == "a"])


@seeded
@given(amounts(10**9, 2), st.dictionaries(st.text("abc", max_size=2), amounts(10**6, 3), min_size=1))
def test_shares_add_up_and_each_is_within_a_cent_of_its_exact_part(amount, weights):
    weights["z"] = Decimal(1)

    shares = apportion(amount, weights, CENT)

    assert sum(shares.values()) == amount
    for key, share in shares.items():
        assert abs(Fraction(share) - Fraction(amount) * Fraction(weights[key]) / Fraction(sum(weights.values()))) < CENT


def test_cents_left_over_go_to_the_largest_remainder_and_then_by_name():
    assert apportion(Decimal("0.10"), {"a": Decimal(1), "b": Decimal(2)}, CENT) == {"a": 3 * CENT, "b": 7 * CENT}
    assert apportion(Decimal(100), dict.fromkeys("cab", Decimal(1)), Decimal(1)) == {"a": 34, "b": 33, "c": 33}


@seeded
@given(amounts(10**6, 2), st.integers(1, 14), st.dates(date(2023, 11, 1), date(2024, 3, 31)))
def test_a_one_time_cost_is_charged_in_full_and_once(amount, months, starts_on):
    cost, first, charged = (
        DatedCost("Set-up", Basis.ONE_TIME, amount, starts_on, months=months),
        starts_on.replace(day=1),
        [],
    )
    for _ in range(months + 1):
        charged.append(sum(each.amount for each in allocate(month(first), [pool(month(first), cost)], []).costs))
        first = clock.month_days(first)[1]

    assert (sum(charged), charged[-1]) == (amount, 0)
    assert max(charged) - min(charged[:-1]) <= CENT


@pytest.mark.parametrize(
    ("first", "zone", "hours"),
    [
        (date(2024, 2, 1), UTC, "696"),
        (date(2024, 3, 1), ZONES[1], "743"),
        (date(2024, 10, 1), ZONES[1], "745"),
        (date(2024, 10, 1), ZONES[2], "743.5"),
        (date(2024, 4, 21), UTC, "240"),
    ],
)
def test_accelerators_are_paid_for_the_hours_that_there_were(first, zone, hours):
    period, cost = month(first, zone), DatedCost("GPUs", Basis.HOURLY, Decimal(1), date(2020, 1, 1), accelerators=2)

    assert allocate(period, [pool(period, cost)], []).costs[0].amount == 2 * Decimal(hours)


@pytest.mark.parametrize(
    ("plan", "expected", "unallocated", "idle"),
    [
        (ChargingPlan(), {"a": 90, "b": 270}, {"shortfall": 640}, 0),
        (recovering(Idle.KEPT), {"a": 125, "b": 375}, {"idle": 500}, 0),
        (recovering(Idle.SPREAD), {"a": 250, "b": 750}, {}, 500),
        (recovering(Idle.KEPT, "0.1"), {"a": 250, "b": 750}, {}, 0),
        (ChargingPlan(Method.DEDICATED, tenant="a"), {"a": 1000, "b": 270}, {"shortfall": -270}, 0),
        (ChargingPlan(Method.DEDICATED), {"a": 90, "b": 270}, {"idle": 640}, 0),
    ],
)
def test_each_method_on_a_pool_that_is_half_used(plan, expected, unallocated, idle):
    result = allocate(month(), [pool(month(), monthly(), plan=plan)], [use("a", 90), use("b", 270)])

    assert paid(result) == expected
    assert {each.kind: each.amount for each in result.unallocated} == unallocated
    assert sum(charge.idle for charge in result.charges) == idle


def test_unattributed_use_raises_nobodys_bill():
    facts = pool(month(), monthly(), plan=recovering(Idle.SPREAD))

    result = allocate(month(), [facts], [use("a", 90), use("", 270)])

    assert paid(result) == {"a": 250}
    assert [(each.kind, each.amount) for each in result.unallocated] == [("unattributed", 750)]


def test_a_change_of_method_splits_cost_and_use_at_its_day():
    plans = {day: ChargingPlan() if day.day < 10 else recovering(Idle.SPREAD) for day in month().hours}
    uses = [use("left", 50, date(2024, 4, 9)), use("stayed", 50, date(2024, 4, 10))]

    result = allocate(month(), [PoolFacts("p", [monthly()], plans)], uses)

    assert paid(result) == {"left": 50, "stayed": 700}
    (true_up,) = (charge for charge in result.charges if charge.kind == LineKind.TRUE_UP)
    assert (true_up.amount, true_up.price) == (650, 14)
