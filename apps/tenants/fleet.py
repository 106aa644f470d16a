"""Loads what the placement policy needs to know, in a fixed number of queries."""

from collections import defaultdict

from django.utils import timezone

from apps.catalog.boundaries import Boundary
from apps.catalog.models import Pool, ServedModel
from apps.tenants.models import Grant, Separation, SeparationKind, Terms
from apps.tenants.placement import Applicant, Place, Reason, reasons_against


class Fleet:
    """The pools and their tenants, as they were when it was made."""

    def __init__(self) -> None:
        self.today = timezone.localdate()
        self.pools = list(Pool.objects.with_engines())

        occupants: dict[int, dict[str, str]] = defaultdict(dict)
        untrusted = set()
        rows = Grant.objects.current().values_list(
            "pool", "tenant__slug", "tenant__name", "tenant__untrusted"
        )
        for pool_id, slug, name, is_untrusted in rows:
            occupants[pool_id][slug] = name
            if is_untrusted:
                untrusted.add(slug)
        self._places = {pool.pk: _place(pool, occupants[pool.pk], untrusted) for pool in self.pools}

        self._kept_from: dict[str, set[str]] = defaultdict(set)
        pairs = Separation.objects.filter(kind=SeparationKind.PROCESS)
        for first, second in pairs.values_list("first__slug", "second__slug"):
            self._kept_from[first].add(second)
            self._kept_from[second].add(first)

    def reasons(self, slug: str, terms: Terms, model: ServedModel, pool: Pool) -> list[Reason]:
        applicant = Applicant(slug, terms.data_class, terms.untrusted, frozenset(self._kept_from[slug]))
        return reasons_against(applicant, model, self._places[pool.pk], self.today)

    def serving(self, model: ServedModel) -> list[Pool]:
        return [pool for pool in self.pools if model.name in self._places[pool.pk].models]

    def neighbours(self, slug: str, pool: Pool) -> list[str]:
        return sorted(name for other, name in self._places[pool.pk].occupants.items() if other != slug)


def _place(pool: Pool, occupants: dict[str, str], untrusted: set[str]) -> Place:
    return Place(
        boundary=Boundary(pool.boundary),
        models=frozenset(model.name for model in pool.served_models.all()),
        tee=pool.tee,
        engine_faults=tuple(dict.fromkeys(finding.message for finding in pool.findings if finding.blocking)),
        occupants=occupants,
        untrusted_occupants=frozenset(untrusted.intersection(occupants)),
    )
