"""What the check of all pairs found: who shares a cache with whom, and the verdicts that follow."""

import itertools
from collections.abc import Iterable, Mapping
from enum import StrEnum

import msgspec

from tenancy_probe.doubts import CONTROLS, inconclusive
from tenancy_probe.samples import Sample
from tenancy_probe.verdict import CheckResult, Doubt, Verdict, overall

APART, GROUPS, LOST = "Every pair of tenants", "Sharing groups", "No tenant's salt is lost"
MOST_NAMED = 5


class Relation(StrEnum):
    APART = "apart"
    SHARED = "shared"  # As agreed.
    LEAK = "leak"
    NOT_SHARED = "not_shared"  # Should share, but does not.
    UNKNOWN = "unknown"


class Matrix(msgspec.Struct, frozen=True):
    """Tenant by tenant. It keeps a label for each tenant and not a cell for each pair, so it stays small."""

    scopes: dict[str, str]
    # Tenants with the same label were seen to share a cache.
    caches: dict[str, str]
    # Those for whom a miss proves nothing.
    unknown: set[str] = set()
    # Those who found an entry of another scope, whose owner could not be found.
    untraced: set[str] = set()
    # Those whose prompt an unsalted request found.
    salt_lost: set[str] = set()

    @property
    def tenants(self) -> list[str]:
        return list(self.scopes)

    def relation(self, one: str, other: str) -> Relation:
        agreed = self.scopes[one] == self.scopes[other]
        if self.caches[one] == self.caches[other]:
            return Relation.SHARED if agreed else Relation.LEAK
        if one in self.unknown or other in self.unknown:
            return Relation.UNKNOWN
        return Relation.NOT_SHARED if agreed else Relation.APART

    def rows(self) -> list[list[Relation | None]]:
        """In the order of `tenants`, with None on the diagonal."""
        return [[None if one == other else self.relation(one, other) for other in self.scopes] for one in self.scopes]

    def pairs(self, relation: Relation) -> list[tuple[str, str]]:
        return [pair for pair in itertools.combinations(self.scopes, 2) if self.relation(*pair) is relation]


class PairsReport(msgspec.Struct, frozen=True):
    # These name tenants, so they are not for a tenant's owner: `verdict_for` is.
    results: list[CheckResult]
    matrix: Matrix
    samples: list[Sample]
    trials: int

    @property
    def verdict(self) -> Verdict:
        return overall(self.results)

    @property
    def doubts(self) -> set[Doubt]:
        return {doubt for result in self.results for doubt in result.doubts}

    def verdict_for(self, tenant: str) -> Verdict:
        """A fault that does not touch this tenant does not fail it."""
        matrix = self.matrix
        relations = {matrix.relation(tenant, other) for other in matrix.scopes if other != tenant}
        if tenant in matrix.untraced | matrix.salt_lost or relations & {Relation.LEAK, Relation.NOT_SHARED}:
            return Verdict.FAIL
        lost_unclear = any(
            each.name == LOST and each.verdict is not Verdict.PASS and not matrix.salt_lost for each in self.results
        )
        unclear = tenant in matrix.unknown or Relation.UNKNOWN in relations or lost_unclear
        return Verdict.INCONCLUSIVE if unclear else Verdict.PASS


def judge_pairs(matrix: Matrix, doubts: Mapping[Doubt, str], *, unsalted_hit: bool | None) -> list[CheckResult]:
    """`unsalted_hit` is None when there was no engine to ask."""
    held = "Each prompt missed the cache when it was first sent and hit when it was repeated."
    results = [inconclusive(CONTROLS, doubts) or CheckResult(CONTROLS, Verdict.PASS, held)]
    scopes = len(set(matrix.scopes.values()))
    if scopes > 1:
        results.append(_apart(matrix, doubts))
    if scopes < len(matrix.scopes):
        results.append(_groups(matrix, doubts))
    if unsalted_hit is not None:
        results.append(_lost(matrix, doubts, unsalted_hit))
    return results


def listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    rest = len(ordered) - MOST_NAMED
    return ", ".join(ordered[:MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def _apart(matrix: Matrix, doubts: Mapping[Doubt, str]) -> CheckResult:
    reasons = []
    if leaks := matrix.pairs(Relation.LEAK):
        reasons.append(f"These share a cache and must not: {listed(map(' with '.join, leaks))}.")
    if matrix.untraced:
        reasons.append(f"These found another tenant's prompt, whose owner is not known: {listed(matrix.untraced)}.")
    if reasons:
        remedy = "Rotate these tenants' salts, and check that the gateway adds each tenant's own to every request."
        return CheckResult(APART, Verdict.FAIL, " ".join(reasons), remedy)
    reason = f"None of {len(matrix.scopes):,} tenants found a prompt that was sent in another cache scope."
    return inconclusive(APART, doubts) or CheckResult(APART, Verdict.PASS, reason)


def _groups(matrix: Matrix, doubts: Mapping[Doubt, str]) -> CheckResult:
    if split := matrix.pairs(Relation.NOT_SHARED):
        reason = f"These should share a cache and do not: {listed(map(' with '.join, split))}."
        remedy = "Check that the gateway has applied the latest config, and gives every member the group's salt."
        return CheckResult(GROUPS, Verdict.FAIL, reason, remedy)
    reason = "In each sharing group, every member found the prompt that another had sent."
    return inconclusive(GROUPS, doubts) or CheckResult(GROUPS, Verdict.PASS, reason)


def _lost(matrix: Matrix, doubts: Mapping[Doubt, str], unsalted_hit: bool) -> CheckResult:
    attempt = "A request with no salt, sent straight to the engine,"
    if unsalted_hit:
        reason = f"{attempt} found the prompt of {listed(matrix.salt_lost) or 'a tenant that could not be traced'}."
        remedy = "Check that the gateway adds the salt, and that nothing on the way removes cache_salt."
        return CheckResult(LOST, Verdict.FAIL, reason, remedy)
    return inconclusive(LOST, doubts) or CheckResult(LOST, Verdict.PASS, f"{attempt} found no tenant's prompt.")
