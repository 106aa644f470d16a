from collections import defaultdict
from collections.abc import Iterable
from datetime import date

from apps.catalog.models import Rate


class PriceList:
    """Every rate, for pricing many rows with one query."""

    def __init__(self, rates: Iterable[Rate]) -> None:
        self._rates: dict[tuple[str, str | None], list[Rate]] = defaultdict(list)
        for rate in sorted(rates, key=lambda rate: rate.starts_on, reverse=True):
            self._rates[rate.pool.slug, rate.model.name if rate.model else None].append(rate)

    @classmethod
    def load(cls) -> "PriceList":
        return cls(Rate.objects.select_related("pool", "model"))

    def rate(self, pool: str, model: str, day: date) -> Rate | None:
        candidates = (*self._rates.get((pool, model), ()), *self._rates.get((pool, None), ()))
        return next((rate for rate in candidates if rate.starts_on <= day), None)
