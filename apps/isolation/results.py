"""What a run found, whom each finding concerns, and its raw measurements."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

import msgspec

from apps.catalog.models import Part
from tenancy_probe.pairs import GROUPS, Matrix
from tenancy_probe.samples import Sample
from tenancy_probe.timing import Timing
from tenancy_probe.verdict import CheckResult, Verdict

OWN_SALTS = "A salt of its own"
WORST_FIRST = (Verdict.FAIL, Verdict.INCONCLUSIVE, Verdict.PASS)


class Area(StrEnum):
    CACHE = "Cache"
    ACCESS = "Access"
    EXPOSURE = "Exposure"
    ENGINE = "Engine"
    SURROUNDINGS = "Surroundings"


class Bearing(StrEnum):
    """Which grants a result is a verdict on. An endpoint that is out of service bears on none that can do without."""

    ALL = "all"
    LIVE = "live"
    WAITING = "waiting"
    NONE = "none"


class Result(CheckResult, frozen=True, kw_only=True):
    """An empty `model`, `endpoint` or `tenants` means all of the pool's."""

    area: Area
    model: str = ""
    endpoint: str = ""
    route: str = ""
    tenants: tuple[str, ...] = ()
    # Inconclusive for no other reason than that the engine does not cache.
    caching_off: bool = False
    # What was measured, and so what is at fault in a fail. Runs of the first release do not say.
    part: Part | None = None
    bearing: Bearing = Bearing.ALL

    @property
    def title(self) -> str:
        return f"{self.area}: {self.name[:1].lower()}{self.name[1:]}"

    @property
    def place(self) -> str:
        return ", ".join(filter(None, [self.model, self.route, self.endpoint]))

    @property
    def fails_an_engine(self) -> bool:
        return self.verdict is Verdict.FAIL and self.part == Part.ENGINE

    @property
    def stops_calls(self) -> bool:
        """For a fail. A group that does not share leaks nothing, and neither does a salt that Vault has moved past."""
        return self.name == OWN_SALTS or (self.part == Part.GATEWAY and self.name != GROUPS)

    def concerns(self, tenant: str, model: str, *, live: bool) -> bool:
        """An engine that leaks for one model is trusted with none."""
        bears = self.bearing in (Bearing.ALL, Bearing.LIVE if live else Bearing.WAITING)
        is_its_model = self.model in ("", model) or self.fails_an_engine
        return bears and is_its_model and (not self.tenants or tenant in self.tenants)


def placed(area: Area, results: Iterable[CheckResult], **where: object) -> list[Result]:
    names = CheckResult.__struct_fields__
    return [
        msgspec.convert({name: getattr(result, name) for name in names} | {"area": area} | where, Result)
        for result in results
    ]


def worst(verdicts: Iterable[str]) -> Verdict | None:
    return min(map(Verdict, verdicts), key=WORST_FIRST.index, default=None)


class RunSummary(msgspec.Struct, frozen=True):
    """One check, wherever and for whomever it ran. Its results are worst first."""

    results: Sequence[Result]

    @property
    def lead(self) -> Result:
        return self.results[0]

    @property
    def alike(self) -> int:
        return sum(result.verdict is self.lead.verdict for result in self.results)

    @property
    def extent(self) -> str:
        """Where the lead result is from, and how many others agree."""
        place = self.lead.place
        if len(self.results) == 1:
            return f"Measured for {place}." if place else ""
        return f"The same verdict in {self.alike} of {len(self.results)} measurements; this is {place or 'the first'}."

    @property
    def blame(self) -> str:
        lead = self.lead
        return lead.part.blame(lead.endpoint) if lead.part and lead.verdict is Verdict.FAIL else ""


def summarise(results: Iterable[Result]) -> list[RunSummary]:
    by_title: dict[str, list[Result]] = {}
    for result in sorted(results, key=lambda result: list(Area).index(result.area)):
        by_title.setdefault(result.title, []).append(result)
    return [RunSummary(sorted(group, key=lambda each: WORST_FIRST.index(each.verdict))) for group in by_title.values()]


# The raw evidence of a run, as it is stored. It has counts and times, and no prompt, key or salt.


class Measurement(msgspec.Struct, frozen=True, omit_defaults=True):
    """One stage of the cache check, for one model on one route of one replica."""

    endpoint: str
    model: str
    route: str
    samples: list[Sample]
    matrix: Matrix | None = None
    timings: list[Timing] = []
    leak_rate_bound: float | None = None
    # Of the engine alone, with throwaway salts.
    direct: bool = False
