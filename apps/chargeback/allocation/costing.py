"""What a cost comes to on each day."""

from calendar import monthrange
from datetime import date
from decimal import Decimal
from fractions import Fraction

from apps.chargeback.allocation.facts import Cost, Period
from apps.chargeback.kinds import Basis


def daily(cost: Cost, period: Period) -> dict[date, Fraction]:
    """Exact, since a thirtieth of a month has no decimal form. Days that it does not cover are left out."""
    covered = (day for day in period.hours if cost.starts_on <= day <= (cost.ends_on or date.max))
    return {day: amount for day in covered if (amount := _on(day, cost, period))}


def as_decimal(amount: Fraction) -> Decimal:
    return Decimal(amount.numerator) / amount.denominator


def _on(day: date, cost: Cost, period: Period) -> Fraction:
    days_in_month = monthrange(day.year, day.month)[1]
    if cost.basis == Basis.HOURLY:
        return Fraction(cost.amount * cost.accelerators * period.hours[day])
    if cost.basis == Basis.MONTHLY:
        return Fraction(cost.amount) / days_in_month
    number = (day.year - cost.starts_on.year) * 12 + day.month - cost.starts_on.month
    days = days_in_month - cost.starts_on.day + 1 if number == 0 else days_in_month
    return Fraction(_instalment(cost, number, period.unit)) / days


def _instalment(cost: Cost, number: int, unit: Decimal) -> Decimal:
    """Equal parts, of which the earliest take the units left over."""
    if number >= cost.months:
        return Decimal(0)
    each, left_over = divmod(round(cost.amount / unit), cost.months)
    return (each + (number < left_over)) * unit
