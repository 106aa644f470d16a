"""A book, summed up in the ways that finance asks about."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import ROUND_CEILING, Decimal
from functools import cached_property
from operator import mul

from apps.chargeback.allocation.facts import USUAL_WEIGHTS, PerToken
from apps.chargeback.books import Book
from apps.chargeback.kinds import TOKEN_KINDS, Method, PoolLineKind
from apps.chargeback.models import Line, PoolLine
from apps.chargeback.money import MILLION, rounded, total

DIMENSIONS: dict[str, Callable[[Line], str]] = {
    "cost_centre": lambda line: line.cost_centre or "No cost centre",
    "model": lambda line: line.model or ("Dedicated pools" if line.pool else "Manual adjustments"),
    "pool": lambda line: line.pool_name or "Manual adjustments",
}


def charged_by(book: Book, dimension: str) -> dict[str, Decimal]:
    """The largest first. Each dimension adds up to what the statements do."""
    amounts: dict[str, Decimal] = defaultdict(Decimal)
    for line in book.lines:
        amounts[DIMENSIONS[dimension](line)] += line.amount
    return dict(sorted(amounts.items(), key=lambda item: -item[1]))


@dataclass(frozen=True)
class PoolResult:
    """One pool's own month. Adjustments are apart."""

    slug: str
    name: str
    methods: list[str]
    unit: Decimal
    lines: list[Line]
    pool_lines: list[PoolLine]

    def _sum(self, *kinds: PoolLineKind) -> Decimal:
        return total((line.amount for line in self.pool_lines if line.kind in kinds), self.unit)

    @property
    def method_names(self) -> str:
        return ", then ".join(Method(method).label.lower() for method in self.methods).capitalize()

    @property
    def recurring(self) -> Decimal:
        return self._sum(PoolLineKind.RECURRING)

    @property
    def one_time(self) -> Decimal:
        return self._sum(PoolLineKind.ONE_TIME)

    @property
    def cost(self) -> Decimal:
        return self.recurring + self.one_time

    @property
    def charged(self) -> Decimal:
        return total((line.amount for line in self.lines), self.unit)

    @property
    def unallocated(self) -> Decimal:
        return total((line.amount for line in self.pool_lines if not line.is_cost), self.unit)

    @property
    def idle_spread(self) -> Decimal:
        return total((line.idle for line in self.lines), self.unit)

    @property
    def recovered_percent(self) -> Decimal | None:
        return self.charged * 100 / self.cost if self.cost else None

    @cached_property
    def break_even(self) -> PerToken | None:
        """The one rate that would have brought in the cost, in the proportions of the prices that were charged."""
        kinds = [[line for line in self.lines if line.kind == kind] for kind in TOKEN_KINDS]
        tokens = [sum(line.quantity for line in lines) for lines in kinds]
        prices = [_mean_price(lines) for lines in kinds]
        # A kind that nobody used has no mean price, and one is suggested in the usual proportion to the others.
        known = [(price, usual) for price, usual in zip(prices, USUAL_WEIGHTS, strict=True) if price]
        base = known[0][0] / known[0][1] if known else None
        shape = [
            price if price is not None and base else usual * (base or 1)
            for price, usual in zip(prices, USUAL_WEIGHTS, strict=True)
        ]
        if not (self.cost and (weighted := sum(map(mul, tokens, shape)))):
            return None
        # Rounded up, so that they do not fall short.
        uncached, cached, output = (
            rounded(part * self.cost * MILLION / weighted, Decimal("0.0001"), ROUND_CEILING) for part in shape
        )
        return uncached, cached, output


def _mean_price(lines: Iterable[Line]) -> Decimal | None:
    priced = [line for line in lines if line.price is not None]
    tokens = sum(line.quantity for line in priced)
    return sum(line.at_rates for line in priced) * MILLION / Decimal(tokens) if tokens else None


def pool_results(book: Book) -> list[PoolResult]:
    month = book.month
    lines = [line for line in book.lines if not line.is_adjustment]
    pool_lines = [line for line in book.pool_lines if not line.is_adjustment]
    names = {line.pool: line.pool_name for line in lines} | {line.pool: line.pool_name for line in pool_lines}
    return [
        PoolResult(
            slug,
            name or "No known pool",
            month.methods.get(slug, [Method.RATE_CARD]),
            month.unit,
            [line for line in lines if line.pool == slug],
            [line for line in pool_lines if line.pool == slug],
        )
        for slug, name in sorted(names.items(), key=lambda item: item[1])
    ]


@dataclass(frozen=True)
class Adjusted:
    """What adjustments add to a month's totals."""

    recurring: Decimal
    one_time: Decimal
    charged: Decimal
    unallocated: Decimal


def adjusted(book: Book) -> Adjusted | None:
    lines = [line for line in book.lines if line.is_adjustment]
    pool_lines = [line for line in book.pool_lines if line.is_adjustment]
    if not (lines or pool_lines):
        return None
    return Adjusted(
        recurring=total((line.amount for line in pool_lines if line.kind == PoolLineKind.RECURRING), book.month.unit),
        one_time=total((line.amount for line in pool_lines if line.kind == PoolLineKind.ONE_TIME), book.month.unit),
        charged=total((line.amount for line in lines), book.month.unit),
        unallocated=total((line.amount for line in pool_lines if not line.is_cost), book.month.unit),
    )
