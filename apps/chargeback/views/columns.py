from decimal import Decimal
from typing import Any

from apps.chargeback.money import written
from apps.common.lists import NumberColumn


class AmountColumn(NumberColumn):
    """In the currency of its row, which a later change of the setting leaves alone."""

    def render(self, value: Decimal, record: Any) -> str:  # type: ignore[override]
        return written(value, record.currency)
