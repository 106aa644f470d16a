"""One tenant-by-tenant matrix for a whole run: each cell is the worst that any replica, model or route showed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from apps.isolation.measurements import Measurement
from tenancy_probe.matrix import Matrix, Relation

MOST_SHOWN = 30
# Worst first, each with its sign, its words and its tone.
LEGEND = {
    Relation.LEAK: ("✕", "Share a cache, and must not", "bad"),
    Relation.NOT_SHARED: ("≠", "Should share, and do not", "bad"),
    Relation.UNKNOWN: ("?", "Not known", "warn"),
    Relation.SHARED: ("=", "Share, as agreed", "busy"),
    Relation.APART: ("✓", "Apart", "good"),
}


@dataclass(frozen=True)
class Row:
    name: str
    # None on the diagonal.
    relations: list[Relation | None]
    salt_lost: bool

    @property
    def cells(self) -> list[tuple[str, str, str] | None]:
        return [LEGEND[relation] if relation else None for relation in self.relations]


@dataclass(frozen=True)
class Grid:
    rows: list[Row]
    # Those with nothing to show are the first to be left out of a large one.
    left_out: int


def grid_of(measurements: Iterable[Measurement]) -> Grid:
    matrices = [each.matrix for each in measurements if each.matrix]
    names = {name for matrix in matrices for name in matrix.scopes}
    lost = {name for matrix in matrices for name in matrix.salt_lost}
    notable = lost.union(*map(_notable, matrices))
    shown = sorted(sorted(names, key=lambda name: (name not in notable, name))[:MOST_SHOWN])
    rows = [Row(one, [_relation(matrices, one, other) for other in shown], one in lost) for one in shown]
    return Grid(rows, len(names) - len(shown))


def _notable(matrix: Matrix) -> set[str]:
    sharing = {name for pair in matrix.caches.items() if pair[0] != pair[1] for name in pair}
    return sharing | matrix.unknown | matrix.untraced


def _relation(matrices: Sequence[Matrix], one: str, other: str) -> Relation | None:
    if one == other:
        return None
    seen = [matrix.relation(one, other) for matrix in matrices if one in matrix.scopes and other in matrix.scopes]
    return min(seen, key=list(LEGEND).index, default=Relation.UNKNOWN)
