"""A month's statements and pool lines. Pages and exports read the same shape whether it is stored or a draft."""

from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from apps.chargeback.models import Line, Month, PoolLine, Statement
from apps.chargeback.money import total


@dataclass
class Book:
    month: Month
    statements: list[Statement]
    pool_lines: list[PoolLine]

    @classmethod
    def stored(cls, month: Month) -> "Book":
        statements = month.statements.select_related("tenant").prefetch_related("lines")
        return cls(month, list(statements), list(month.pool_lines.all()))

    @cached_property
    def lines(self) -> list[Line]:
        return [line for statement in self.statements for line in statement.rows]

    @property
    def pool_cost(self) -> Decimal:
        """With corrections to the costs of earlier months."""
        return total((line.amount for line in self.pool_lines if line.is_cost), self.month.unit)

    @property
    def unallocated(self) -> Decimal:
        return total((line.amount for line in self.pool_lines if not line.is_cost), self.month.unit)

    @property
    def charged(self) -> Decimal:
        return total((statement.total for statement in self.statements), self.month.unit)
