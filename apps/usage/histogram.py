"""Percentiles that can be added up: a histogram whose buckets grow geometrically, as in DDSketch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

# Stored histograms hold bucket numbers, so changing either of these means rebuilding the roll-ups.
RELATIVE_ERROR = 0.01
SMALLEST_MS = 0.001

_GROWTH = (1 + RELATIVE_ERROR) / (1 - RELATIVE_ERROR)


@dataclass(slots=True)
class Histogram:
    # Bucket n counts the values over _GROWTH**(n - 1), up to _GROWTH**n. Empty buckets are left out.
    counts: dict[int, int] = field(default_factory=dict)

    @classmethod
    def from_json(cls, counts: Mapping[str, int]) -> "Histogram":
        return cls({int(bucket): count for bucket, count in counts.items()})

    def add(self, milliseconds: float) -> None:
        bucket = math.ceil(math.log(max(milliseconds, SMALLEST_MS), _GROWTH))
        self.counts[bucket] = self.counts.get(bucket, 0) + 1

    def merge(self, other: "Histogram") -> None:
        for bucket, count in other.counts.items():
            self.counts[bucket] = self.counts.get(bucket, 0) + count

    def percentile(self, percent: int) -> float | None:
        """By nearest rank, like SQL's `percentile_disc`. None when there are no samples."""
        remaining = math.ceil(self.samples * percent / 100)
        for bucket in sorted(self.counts):
            remaining -= self.counts[bucket]
            if remaining <= 0:
                middle = _GROWTH**bucket * (1 - RELATIVE_ERROR)
                # More digits would claim a precision that a bucket does not have.
                return float(f"{middle:.4g}")
        return None

    @property
    def samples(self) -> int:
        return sum(self.counts.values())

    @property
    def p50(self) -> float | None:
        return self.percentile(50)

    @property
    def p95(self) -> float | None:
        return self.percentile(95)

    @property
    def p99(self) -> float | None:
        return self.percentile(99)
