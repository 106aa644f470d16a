"""Rounding, and sharing an amount out so that nothing is lost."""

from collections.abc import Iterable, Mapping
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from typing import Any, TypeVar

Key = TypeVar("Key", bound=Any)

MILLION = 10**6
# A large cost over a few tokens makes a rate with more digits than the default context allows.
_ROOMY = Context(prec=60)

# The currencies of ISO 4217 that do not have two decimal places.
_PLACES = {
    **dict.fromkeys(("BIF", "CLP", "DJF", "GNF", "ISK", "JPY", "KMF", "KRW", "PYG", "RWF", "UGX", "VND"), 0),
    **dict.fromkeys(("VUV", "XAF", "XOF", "XPF"), 0),
    **dict.fromkeys(("BHD", "IQD", "JOD", "KWD", "LYD", "OMR", "TND"), 3),
}


def unit_of(currency: str) -> Decimal:
    """Its smallest amount: the cent, or what stands in for it."""
    return Decimal(1).scaleb(-_PLACES.get(currency, 2))


def rounded(amount: Decimal, unit: Decimal, rounding: str = ROUND_HALF_UP) -> Decimal:
    # Adding zero turns -0.00 into 0.00.
    return amount.quantize(unit, rounding, _ROOMY) + 0


def total(amounts: Iterable[Decimal], unit: Decimal) -> Decimal:
    """Has the currency's decimal places even when there is nothing to add."""
    return sum(amounts, 0 * unit)


def share_down(amount: Decimal, part: Decimal, whole: Decimal, unit: Decimal) -> Decimal:
    return int(amount / unit) * Fraction(part) // Fraction(whole) * unit


def apportion(amount: Decimal, weights: Mapping[Key, Decimal], unit: Decimal) -> dict[Key, Decimal]:
    """By largest remainder. Shares are rounded down, and the units left over go one each to those that lost most.

    Of two that lost the same, the key that sorts first wins. At least one weight must be above zero.
    """
    units, whole = int(amount / unit), Fraction(sum(weights.values()))
    cuts = {key: divmod(units * Fraction(weight), whole) for key, weight in weights.items()}
    left_over = units - sum(share for share, _ in cuts.values())
    lucky = set(sorted(cuts, key=lambda key: (-cuts[key][1], key))[:left_over])
    return {key: (share + (key in lucky)) * unit for key, (share, _) in cuts.items()}


def written(amount: Decimal, currency: str) -> str:
    return f"{rounded(amount, unit_of(currency)):,f} {currency}"
