"""Loads what the placement policy needs to know, in a fixed number of queries."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date

from django.utils import timezone

from apps.catalog.boundaries import Boundary
from apps.catalog.models import Pool, ServedModel
from apps.tenants.models import CacheMode, Grant, Separation, SeparationKind, Tenant, Terms
from apps.tenants.placement import Applicant, Place, Reason, reasons_against, reasons_against_sharing


class Fleet:
    """The pools and their tenants, as they were when it was made."""

    def __init__(self, today: date | None = None) -> None:
        self.today = today or timezone.localdate()
        self.pools = list(Pool.objects.with_engines())

        occupants: dict[int, dict[str, str]] = defaultdict(dict)
        untrusted = set()
        rows = Grant.objects.current().values_list("pool", "tenant__slug", "tenant__name", "tenant__untrusted")
        for pool_id, slug, name, is_untrusted in rows:
            occupants[pool_id][slug] = name
            if is_untrusted:
                untrusted.add(slug)
        self._places = {pool.pk: _place(pool, occupants[pool.pk], untrusted) for pool in self.pools}

        self._kept_from: dict[str, dict[str, str]] = defaultdict(dict)
        for first, second, kind in Separation.objects.values_list("first__slug", "second__slug", "kind"):
            self._kept_from[first][second] = self._kept_from[second][first] = kind

    def reasons(self, slug: str, terms: Terms, model: ServedModel, pool: Pool) -> list[Reason]:
        return reasons_against(self._applicant(slug, terms), model, self._places[pool.pk], self.today)

    def reasons_against_sharing(self, slug: str, terms: Terms, group: Iterable[Tenant]) -> list[Reason]:
        return reasons_against_sharing(self._applicant(slug, terms), {each.slug: each.name for each in group})

    def serving(self, model: ServedModel) -> list[Pool]:
        return [pool for pool in self.pools if model.name in self._places[pool.pk].models]

    def neighbours(self, slug: str, pool: Pool) -> list[str]:
        return sorted(name for other, name in self._places[pool.pk].occupants.items() if other != slug)

    def _applicant(self, slug: str, terms: Terms) -> Applicant:
        kept_from = self._kept_from[slug]
        return Applicant(
            slug=slug,
            data_class=terms.data_class,
            untrusted=terms.untrusted,
            kept_from=frozenset(other for other, kind in kept_from.items() if kind == SeparationKind.PROCESS),
            cache_kept_from=frozenset(kept_from),
            split_cache=terms.cache_mode != CacheMode.TENANT,
        )


def _place(pool: Pool, occupants: dict[str, str], untrusted: set[str]) -> Place:
    return Place(
        boundary=Boundary(pool.boundary),
        models=frozenset(model.name for model in pool.served_models.all()),
        tee=pool.tee,
        engine_faults=tuple(dict.fromkeys(finding.message for finding in pool.findings if finding.blocking)),
        occupants=occupants,
        untrusted_occupants=frozenset(untrusted.intersection(occupants)),
    )
