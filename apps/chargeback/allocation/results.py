"""What comes out of an allocation. Charges and what is unallocated add up to the costs."""

from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

from apps.chargeback.kinds import LineKind, Method, PoolLineKind


@dataclass(frozen=True, kw_only=True, slots=True)
class Charge:
    """A line of a statement."""

    tenant: str
    cost_centre: str
    pool: str
    model: str = ""
    kind: LineKind
    method: Method
    # Tokens, weighted tokens, or 1 for a day of a dedicated pool.
    daily: dict[date, Decimal]
    # For a million tokens, or for a day. On a true-up it is the rate that the use came to in the end.
    price: Decimal | None
    amount: Decimal
    # What the tokens cost at the pool's rates, not rounded: the figure that dashboards and budgets count.
    at_rates: Decimal = Decimal(0)
    # The part of a share of cost that is idle capacity. It tells how busy the pool was, so it is not for owners.
    idle: Decimal = Decimal(0)
    note: str = ""

    @property
    def quantity(self) -> Decimal:
        return sum(self.daily.values(), Decimal(0))


@dataclass(frozen=True, slots=True)
class PoolAmount:
    pool: str
    kind: PoolLineKind
    amount: Decimal
    # Of a cost.
    name: str = ""
    category: str = ""


@dataclass
class Allocation:
    charges: list[Charge] = field(default_factory=list)
    costs: list[PoolAmount] = field(default_factory=list)
    unallocated: list[PoolAmount] = field(default_factory=list)
