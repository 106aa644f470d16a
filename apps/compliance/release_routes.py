"""A release's routes against an earlier release's, and against the allowlist. It does no I/O."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from tenancy_gateway.routes import ALLOWED

# What nginx and the gateways match, by exact method and path. No review adds to it.
ALLOWLIST = frozenset(f"{method} {path}" for method, path in ALLOWED)


@dataclass(frozen=True)
class Route:
    name: str

    @property
    def allowed(self) -> bool:
        return self.name in ALLOWLIST


@dataclass(frozen=True)
class Comparison:
    added: list[Route]
    removed: list[Route]
    unchanged: list[Route]


def compare(routes: Collection[str], earlier: Collection[str]) -> Comparison:
    """No routes means that the engine did not list them, which does not show that any has gone."""
    now, before = set(routes), set(earlier)
    return Comparison(_sorted(now - before), _sorted(before - now if now else ()), _sorted(now & before))


def _sorted(names: Iterable[str]) -> list[Route]:
    """Those that tenants can call come first."""
    return sorted(map(Route, names), key=lambda route: (not route.allowed, route.name.split()[::-1]))
